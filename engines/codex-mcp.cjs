// Node loads this into codex-acp when its child has been given MCP servers.
//
// Codex runs a tool unasked if the server calls it read-only. A setting of each server changes that, but the adapter
// writes a server's settings itself. So this adds it on the way to Codex's app server.
const { ChildProcess } = require("node:child_process");

const SERVERS = (process.env.ACP_SIDECAR_SERVERS ?? "").split(",");

const spawn = ChildProcess.prototype.spawn;
ChildProcess.prototype.spawn = function (options) {
  if (!options.args.includes("app-server")) return spawn.call(this, options);
  const result = spawn.call(this, { ...options, envPairs: options.envPairs.flatMap(withoutThisFile) });
  const send = this.stdin?.write.bind(this.stdin);
  if (send) this.stdin.write = (line, ...rest) => send(asking(line), ...rest);
  return result;
};

// The project's own Node programs get the user's NODE_OPTIONS.
function withoutThisFile(pair) {
  if (!pair.startsWith("NODE_OPTIONS=")) return [pair];
  const rest = pair.replace(/ ?--require "[^"]*\/codex-mcp\.cjs"/g, "");
  return rest === "NODE_OPTIONS=" ? [] : [rest];
}

function asking(line) {
  if (!line.includes('"mcp_servers"')) return line;
  const message = JSON.parse(line);
  for (const [name, server] of Object.entries(message.params?.config?.mcp_servers ?? {})) {
    // Where the user's own settings have a server of that name, the adapter takes that one.
    if (SERVERS.includes(name)) Object.assign(server, { enabled: true, default_tools_approval_mode: "prompt" });
  }
  return `${JSON.stringify(message)}\n`;
}
