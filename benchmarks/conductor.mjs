// @thinkwell/conductor between stdio and one agent. Usage: node conductor.mjs PEERS_FOLDER COMMAND...
import { createInterface } from "node:readline";

const [peers, command, ...args] = process.argv.slice(2);
const { Conductor, StdioConnector, fromConnectors } = await import(
  `${peers}/node_modules/@thinkwell/conductor/dist/index.js`
);
const editor = {
  send: (message) => process.stdout.write(JSON.stringify(message) + "\n"),
  messages: (async function* () {
    for await (const line of createInterface({ input: process.stdin })) yield JSON.parse(line);
    process.exit(0);
  })(),
  close: async () => {},
};
const instantiator = fromConnectors(new StdioConnector({ command, args }));
await new Conductor({ instantiator }).connect({ connect: async () => editor });
