// Chromium, signed in to the page.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { after } from "node:test";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { json } from "../agents/install.js";

const executablePath = `${execFileSync("which", ["chromium"])}`.trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

export const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
page.setDefaultTimeout(60_000);
export const dialog = page.getByRole("dialog");
const link = json("web");
await page.goto(link.url);

/** Script errors, broken policy, and anything asked of another origin. */
export const mishaps = [];
page.on("pageerror", (error) => mishaps.push(error.message));
page.on("console", (line) => /Content Security/.test(line.text()) && mishaps.push(line.text()));
page.on("request", (request) => request.url().startsWith(link.page) || mishaps.push(request.url()));

export const open = (query) => page.goto(link.page + query);
export const row = (name) =>
  page.locator(".snapshot", { has: page.locator(".title").getByText(name, { exact: true }) });
export const button = (name, within = page) => within.getByRole("button", { name, exact: true });
export const isFocused = (locator) =>
  locator.evaluate((element) => element === document.activeElement);

/** Checks the page with axe in both themes. With BB_BOX_SCREENSHOTS set to a folder, it also draws it. */
export async function examine(name) {
  const folder = process.env.BB_BOX_SCREENSHOTS;
  await page.evaluate(`window.axe || (() => { ${axe.source} })()`);
  for (const [width, colorScheme] of [
    [380, "dark"],
    ...(folder
      ? [
          [380, "light"],
          [1280, "dark"],
        ]
      : []),
    [1280, "light"],
  ]) {
    await page.setViewportSize({ width, height: 860 });
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(() =>
      window.axe.run({ resultTypes: ["violations"] }),
    );
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    if (folder)
      await page.screenshot({
        path: join(folder, `${name}-${width}-${colorScheme}.png`),
        fullPage: !(await dialog.isVisible()),
      });
    assert.deepEqual(
      serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
      [],
      name,
    );
    assert.ok(
      await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
      `${name} overflows at ${width}`,
    );
  }
}

/** The same steps by mouse, or by keyboard alone. */
export const HANDS = {
  mouse: {
    press: (target) => target.click(),
    async type(field, text) {
      await field.click();
      await field.fill(text);
    },
  },
  keyboard: {
    async press(target) {
      await reach(target);
      await page.keyboard.press(
        (await target.getAttribute("type")) === "checkbox" ? "Space" : "Enter",
      );
    },
    async type(field, text) {
      await reach(field);
      await page.keyboard.press("ControlOrMeta+a");
      await page.keyboard.insertText(text);
    },
  },
};

async function reach(target) {
  const key = (await target.getAttribute("role")) === "menuitem" ? "ArrowDown" : "Tab";
  for (let presses = 0; !(await isFocused(target)); presses++) {
    assert.ok(presses < 80, `the keyboard cannot reach ${target}`);
    await page.keyboard.press(key);
  }
}
