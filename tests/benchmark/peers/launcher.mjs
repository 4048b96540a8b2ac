// sandbox-runtime as a warm library. For each JSON string that it reads, it has a contained `echo`
// say that, and prints the line and the milliseconds until it came.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { performance } from "node:perf_hooks";
import { createInterface } from "node:readline";

import { SandboxManager } from "../../.tools/peers/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js";

await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: [process.cwd()], denyWrite: [] },
});
for await (const word of createInterface({ input: process.stdin })) {
  const start = performance.now();
  const command = await SandboxManager.wrapWithSandbox(`/bin/echo ${word}`);
  const child = spawn(command, { shell: true, stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(child, "close");
  const [line] = await once(child.stdout, "data");
  const milliseconds = performance.now() - start;
  await closed;
  console.log(JSON.stringify({ line: String(line), milliseconds }));
}
