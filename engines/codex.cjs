// Node loads this into codex-acp while the sidecar's sandbox holds it, and the policy allows every command or Codex's
// own sandbox cannot start in there; and for a child whose user has MCP servers.
//
// Codex can leave the sandbox to its host and still ask about each edit and MCP call, but no mode of the adapter and no
// setting says so: the modes that let a command write also let an edit through unasked. So this stands between the
// adapter and Codex's app server. Where it finds nothing to change, Codex stays in its read-only mode.
const { ChildProcess } = require("node:child_process");
const { accessSync, constants } = require("node:fs");
const { Readable } = require("node:stream");

const NO_SANDBOX_OF_ITS_OWN = {
  sandboxPolicy: { type: "externalSandbox", networkAccess: "enabled" },
  approvalPolicy: "untrusted",
};

// "all" where the policy allows every command, "reads" where sandboxes cannot nest, and else unset.
const ALLOWED = process.env.ACP_SIDECAR_CODEX_COMMANDS;
const SERVERS = JSON.parse(process.env.CODEX_CONFIG || "{}").mcp_servers;

const spawn = ChildProcess.prototype.spawn;
ChildProcess.prototype.spawn = function (options) {
  if (!options.args.includes("app-server")) return spawn.call(this, options);
  const result = spawn.call(this, { ...options, envPairs: options.envPairs.flatMap(withoutThisFile) });
  if (this.stdin && this.stdout) standBetween(this);
  return result;
};

// The project's own Node programs get the user's NODE_OPTIONS, and nothing that is meant for this file.
function withoutThisFile(pair) {
  if (pair.startsWith("ACP_SIDECAR_CODEX_")) return [];
  if (!pair.startsWith("NODE_OPTIONS=")) return [pair];
  const rest = pair.replace(/ ?--require "[^"]*\/codex\.cjs"/g, "");
  return rest === "NODE_OPTIONS=" ? [] : [rest];
}

function standBetween(server) {
  const send = server.stdin.write.bind(server.stdin);
  const changed = new Set();

  server.stdin.write = (line, ...rest) => {
    // The adapter opens a second thread for the session's title, which would start the servers that are switched off.
    const thread = SERVERS && callOf("thread/start", line);
    if (thread?.params?.ephemeral) {
      thread.params.config = { ...thread.params.config, mcp_servers: SERVERS };
      return send(`${JSON.stringify(thread)}\n`, ...rest);
    }
    const turn = ALLOWED && callOf("turn/start", line);
    // Any other mode is the user's own choice.
    if (turn?.params?.sandboxPolicy?.type !== "readOnly") return send(line, ...rest);
    Object.assign(turn.params, NO_SANDBOX_OF_ITS_OWN);
    changed.add(turn.params.threadId);
    return send(`${JSON.stringify(turn)}\n`, ...rest);
  };

  // Codex now asks about each command too. Those that need no yes are answered here, since the adapter would
  // present `cat /usr/include/stdio.h` as a read outside the project, whose refusal ends the turn.
  async function* lessCommandQuestions(output) {
    for await (const line of linesOf(output)) {
      const question = callOf("item/commandExecution/requestApproval", line);
      if (!changed.has(question?.params?.threadId) || !needsNoYes(question.params)) yield line;
      else send(`${JSON.stringify({ id: question.id, result: { decision: "accept" } })}\n`);
    }
  }
  server.stdout = Readable.from(lessCommandQuestions(server.stdout), { objectMode: false });
}

// Codex's own sandbox lets a command read unasked. Ours stands in for that only while it keeps the project read-only.
function needsNoYes({ commandActions: actions }) {
  if (ALLOWED === "all") return true;
  if (!actions?.length || !actions.every(({ type }) => ["read", "search", "listFiles"].includes(type))) return false;
  try {
    accessSync(process.env.ACP_SIDECAR_CODEX_PROJECT, constants.W_OK);
    return false;
  } catch (error) {
    return ["EROFS", "EPERM"].includes(error.code);
  }
}

// Not `readline`, which in some versions of Node also ends a line at U+2028.
async function* linesOf(stream) {
  let begun = "";
  for await (const text of stream.setEncoding("utf8")) {
    const parts = text.split("\n");
    parts[0] = begun + parts[0];
    begun = parts.pop();
    for (const part of parts) yield `${part}\n`;
  }
  if (begun) yield begun;
}

function callOf(method, line) {
  if (!line.includes(`"${method}"`)) return null;
  try {
    const message = JSON.parse(line);
    return message.method === method ? message : null;
  } catch {
    return null;
  }
}
