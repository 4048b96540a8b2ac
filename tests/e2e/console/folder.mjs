// "Resume here" for a session whose folder is on another machine.

import { outside, press, scenario, sees, tab } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  await press(page, "Resume here");
  await sees(page, "would start in an empty folder");
  await tab(page).getByLabel("Its folder on this machine").fill(await outside("the folder"));
  await press(page, "Resume here");
  await sees(page, "chat on laptop");
});
