"""A stand-in for the sidecar's MCP server. It logs what it receives, and its child needs two waits."""

import json
import os
import sys

RUNNING = {"childId": "0.1", "status": "running"}
DONE = {"childId": "0.1", "status": "completed", "answer": "<untrusted_tool_result>\n42\n</untrusted_tool_result>"}


def main() -> None:
    waits = [{"finished": [DONE], "running": []}, {"finished": [], "running": ["0.1"]}]
    for line in sys.stdin:
        with open(os.environ["MCP_LOG"], "a") as log:
            log.write(line)
        message = json.loads(line)
        tool = message["params"].get("name")
        if tool == "crash":
            return
        if "id" in message and tool != "hang":
            value = waits.pop() if tool == "wait" else RUNNING if tool == "delegate" else message["params"]
            result = {"content": [{"type": "text", "text": json.dumps(value)}], "isError": tool == "refuse"}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main()
