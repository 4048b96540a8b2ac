// `coder` needs a model, and a turn that is kept waiting says for what.

import assert from "node:assert/strict";

import { outside, press, scenario, sees, tab, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  const model = tab(page).getByLabel("Model", { exact: true });
  assert.equal(await model.evaluate((it) => it.validity.valueMissing), true);
  await model.fill("openai/m");
  await tab(page).getByText("More settings").click();
  await tab(page).getByLabel("Model endpoint").fill(await outside("the endpoint"));
  await tab(page).getByLabel("Secret with its key").fill("gateway");
  await press(page, "Launch");
  await sees(page, "idle");

  await type(page, "Go");
  await sees(page, /try 2 of 5 in \d+ s/);
  await press(page, "Interrupt");
  await sees(page, "idle");
});
