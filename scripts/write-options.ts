// Writes the options' page from their definitions.
import { writeFileSync } from "node:fs";
import { OPTIONS_PAGE, optionsPage } from "./options-page.js";

writeFileSync(OPTIONS_PAGE, await optionsPage());
