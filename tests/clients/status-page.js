// Usage: node status-page.js HTTP_PORT SECTIONS KEY. SECTIONS lists the expected section ids, separated by commas.
/* global document */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import process from "node:process";

import { chromium } from "playwright-core";

const [port, sections, key] = process.argv.slice(2);
const origin = `http://127.0.0.1:${port}`;
// The tablet has the smallest width at which tables keep their columns.
const VIEWPORTS = {
  desktop: { width: 1280, height: 600 },
  tablet: { width: 1121, height: 800 },
  phone: { width: 360, height: 740 },
};
const TIMEOUT_MS = 60_000;

async function checkLayouts(page) {
  for (const [name, viewport] of Object.entries(VIEWPORTS)) {
    await page.setViewportSize(viewport);
    const overflowing = await page.evaluate(() =>
      [document.documentElement, ...document.querySelectorAll("section, dl > div, th, td")]
        .filter((element) => element.scrollWidth > element.clientWidth + 1)
        .map((element) => element.outerHTML.slice(0, 200)),
    );
    assert.deepEqual(overflowing, [], `horizontal overflow at the width of a ${name}`);
  }
}

async function checkColorSchemes(page) {
  const backgrounds = new Set();
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    backgrounds.add(await page.evaluate(() => document.defaultView.getComputedStyle(document.body).backgroundColor));
    for (const [name, viewport] of process.env.SCREENSHOT_DIRECTORY ? Object.entries(VIEWPORTS) : []) {
      await page.setViewportSize(viewport);
      const path = join(process.env.SCREENSHOT_DIRECTORY, `${sections}-${name}-${colorScheme}.png`);
      await page.screenshot({ path, fullPage: true });
    }
  }
  assert.equal(backgrounds.size, 2);
}

async function checkRefreshAndSearch(page) {
  await page.setViewportSize(VIEWPORTS.phone);
  await page.getByRole("searchbox").fill(key);
  const overview = await page.$("#overview");
  await page.clock.fastForward(TIMEOUT_MS);
  await overview.waitForElementState("hidden", { timeout: TIMEOUT_MS });
  assert.equal(await page.getByRole("searchbox").inputValue(), key, "a refresh must keep the search text");

  await page.getByRole("searchbox").press("Enter");
  await page.waitForURL(/\?q=/);
  assert.equal(await page.locator("#filters tbody code").first().textContent(), key);
  assert.equal(await page.getByRole("searchbox").inputValue(), key);
  await checkLayouts(page);
  await page.getByRole("link", { name: "Clear the search" }).click();
  await page.getByText(" in all, with ").waitFor();
}

async function checkFailedRefresh(page) {
  await page.route("**", (route) => route.abort());
  await page.clock.fastForward(TIMEOUT_MS);
  await page.getByRole("alert").waitFor();
  await page.unroute("**");
  await page.clock.fastForward(TIMEOUT_MS);
  await page.getByRole("alert").waitFor({ state: "hidden" });
}

const executablePath = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium")).find(existsSync);
assert(executablePath, "chromium is not on the PATH");
// Playwright's default flags already disable background networking, component updates and sync.
const browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--no-proxy-server"] });
try {
  const page = await browser.newPage();
  const errors = [];
  page.setDefaultTimeout(TIMEOUT_MS);
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => request.url().startsWith(`${origin}/`) || errors.push(request.url()));
  await page.clock.install();
  await page.goto(origin);

  assert.equal((await page.locator("section").evaluateAll((all) => all.map(({ id }) => id))).join(), sections);
  assert((await page.locator("#filters tbody code").allTextContents()).includes(key));
  await page.locator("polyline").first().waitFor({ state: "attached" });
  await checkLayouts(page);
  await checkColorSchemes(page);
  await checkRefreshAndSearch(page);
  assert.deepEqual(errors, []);
  await checkFailedRefresh(page);
} finally {
  await browser.close();
}
