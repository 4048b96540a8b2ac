#!/bin/bash
# A Vite project with Vitest and tsx, installed twice, tested, built and served.
set -eu
npm init --yes >/dev/null
npm pkg set type=module
npm install --silent vite@7 vitest@3 tsx@4 typescript@5 eslint@9 >&2
npm ci --silent >&2
echo 'export const sum = (a: number, b: number): number => a + b;' >sum.ts
echo '<script type="module" src="./sum.ts"></script>' >index.html
cat >sum.test.ts <<'END'
import { networkInterfaces } from "node:os";
import { createServer } from "vite";
import { expect, test } from "vitest";
import { sum } from "./sum";

test("adds", () => expect(sum(1, 2)).toBe(3));
test("has a loopback", () => expect(networkInterfaces()).toHaveProperty("lo"));
test("serves", async () => {
  const server = await (await createServer({ logLevel: "silent" })).listen();
  expect((await fetch(server.resolvedUrls!.local[0] + "sum.ts")).status).toBe(200);
  await server.close();
});
END
echo 'import { sum } from "./sum"; console.log(sum(2, 2));' >main.ts
npx tsx main.ts
npx tsc --noEmit --skipLibCheck sum.ts
npx vitest run --reporter tap-flat | grep -E '^(not )?ok ' | sed 's/ # time.*//'
npx vite build --logLevel silent
ls dist
