// "Resume here" brings a session's working copy along.

import { press, scenario, sees } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  await press(page, "Resume here");
  await sees(page, "chat on laptop");
  await press(page, "Changes");
  await sees(page, "+1 −9");
});
