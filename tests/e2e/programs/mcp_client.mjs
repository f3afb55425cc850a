// The official MCP client, driven by lines of JSON: ["method", ...arguments] in, and its result or {failure} out.
//
//   mcp_client.mjs stdio COMMAND... | http URL
import { createInterface } from 'node:readline';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';

const [kind, target, ...args] = process.argv.slice(2);
const client = new Client({ name: 'tests', version: '1' });
const transport = kind === 'stdio'
  ? new StdioClientTransport({ command: target, args, env: process.env })
  : new StreamableHTTPClientTransport(new URL(target), {
    requestInit: { headers: { authorization: `Bearer ${process.env.TOKEN}` } },
  });

await client.connect(transport);
console.log(JSON.stringify({ pid: transport.pid }));
for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...parameters] = JSON.parse(line);
  Promise.resolve(client[method](...parameters))
    .catch((error) => ({ failure: error.code }))
    .then((result) => console.log(JSON.stringify(result)));
}
await client.close();
