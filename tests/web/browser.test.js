import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { test } from "node:test";
import { api, attempt, cli, json, program, until } from "../agents/install.js";
import { button, dialog, examine, HANDS, isFocused, mishaps, open, page, row } from "./browser.js";

const sees = (text, within = page) => within.getByText(text).first().waitFor();
const names = (box) => json("snapshot", "list", box).map(({ name }) => name);
const hasFocus = (locator) => until(`${locator} has the focus`, () => isFocused(locator));
const closed = () => dialog.waitFor({ state: "hidden" });
const item = (name) => page.getByRole("menuitem", { name });

test("the empty pages say what to do", async () => {
  for (const [view, words] of [
    ["machines", "No machines yet"],
    ["threads", "No thread has a box"],
    ["snapshots", "No snapshots yet"],
  ]) {
    await open(`?view=${view}`);
    await sees(words);
  }
  await open("");
  await examine("empty");
});

for (const [hand, { press, type }] of Object.entries(HANDS)) {
  test(`each dialog, by ${hand}`, async () => {
    const [box, fork] = [hand, `${hand}-fork`];
    /** Opens a dialog, checks where the focus starts and returns to, and opens it again. */
    async function begin(name, opener, choice, safe) {
      for (const isLast of [false, true]) {
        await press(opener);
        if (choice) await press(item(choice));
        await hasFocus(safe ? dialog.getByLabel(safe) : button("Cancel", dialog));
        if (isLast) return hand === "mouse" && examine(`dialog-${name}`);
        await (hand === "mouse" ? press(button("Cancel", dialog)) : page.keyboard.press("Escape"));
        await closed();
        await hasFocus(opener);
      }
    }
    const confirm = async (name) => {
      await press(button(name, dialog));
      await closed();
    };
    const more = (name) => button(`More for ${name}`);

    await open("");
    await begin("new", button("New box"), null, "Name");
    await type(dialog.getByLabel("Name"), "Not A Name");
    await sees("must start with a lower-case letter", dialog);
    await type(dialog.getByLabel("Name"), box);
    await sees("one of your machines", dialog);
    await press(button("Make box", dialog));
    await page.locator(".heading .state.good").waitFor();
    cli("run", box, "echo good > state");

    await begin("take", button("Take snapshot"), null, "Name");
    await type(dialog.getByLabel("Name"), "first");
    await type(dialog.getByLabel("Note"), "Before the upgrade.");
    await confirm("Take snapshot");
    await sees("Before the upgrade.", row("first"));
    await hasFocus(button("Take snapshot"));

    await begin("rename", more("first"), "Rename…", "Name");
    await type(dialog.getByLabel("Name"), "clean");
    await confirm("Rename");
    await begin("note", more("clean"), "Note…", "Note");
    await type(dialog.getByLabel("Note"), "All tests pass.");
    await confirm("Save note");
    await begin("keep", more("clean"), "Keep…", "Keep until");
    await confirm("Keep");
    await sees("kept until", row("clean"));
    await press(more("clean"));
    await press(item("Stop keeping"));
    await until("it is not kept", () => json("snapshot", "list", box)[0].keptUntil === null);
    assert.equal(json("snapshot", "list", box)[0].note, "All tests pass.");

    cli("run", box, "echo ruined > state");
    await begin("restore", button("Restore", row("clean")));
    await confirm(`Restore ${box}`);
    await sees(/Restored to “clean” .* by you/);
    assert.equal(cli("run", box, "cat state"), "good");
    await press(button("Undo…"));
    await press(dialog.getByRole("checkbox"));
    await confirm("Restore without undo");
    await sees(/Restored to “before the restore/);
    assert.deepEqual([cli("run", box, "cat state"), names(box).length], ["ruined", 2]);

    await begin("resize", more(box), "Resize…", "Cores");
    await type(dialog.getByLabel("Cores"), "1");
    await sees("to 1 core,", dialog);
    await confirm("Resize");
    await until("it is resized", () => json("status", box).size.cores === 1);
    await begin("stop", button("Stop"));
    await confirm("Stop");
    await press(button("Start"));
    await page.locator(".heading .state.good").waitFor();

    await begin("fork", button("Fork", row("clean")), null, "Name");
    await type(dialog.getByLabel("Name"), fork);
    await press(button("Fork", dialog));
    await sees(`Forked from ${box}, “clean”`, page.locator("#facts"));
    await page.locator(".heading .state.good").waitFor();
    assert.equal(cli("run", fork, "cat state"), "good");
    await begin("release", more(fork), "Release…");
    await press(button("Release", dialog));
    await page.getByRole("heading", { name: "Boxes" }).waitFor();
    await until("it is released", () => json("list").every(({ name }) => name !== fork));

    await open(`?box=${json("status", box).id}`);
    await begin("delete", more("clean"), "Delete…");
    await confirm("Delete");
    await row("clean").waitFor({ state: "detached" });
    assert.equal(names(box).length, 1);
  });
}

let box;

test("an open page follows what is done elsewhere, and keeps the focus", async () => {
  box = json("acquire", "--name", "amber-fox").id;
  await open(`?box=${box}`);
  await button("Stop").focus();
  cli(
    "snapshot",
    "take",
    box,
    "--name",
    "fresh install",
    "--note",
    "Rust 1.95, Postgres 15 and the seed data.",
  );
  await row("fresh install").waitFor();
  assert.ok(await isFocused(button("Stop")));
  cli("down");
  await sees("BB Box does not answer");
  cli("up");
  cli("snapshot", "take", box, "--name", "before the migration");
  await row("before the migration").waitFor();
});

test("a restore goes no further than what its dialog showed", async (t) => {
  cli("run", box, "echo later > state");
  await button("Restore", row("fresh install")).click();
  await dialog.waitFor();
  const forward = spawn(program, ["forward", box, "18080:80"]);
  t.after(() => forward.kill());
  await until(
    "it is open",
    () => attempt(["snapshot", "restore", box, "fresh install", "--check"]).status === 1,
  );
  await button("Restore amber-fox", dialog).click();
  await sees("has changed since you saw it", dialog);
  await sees("a forward of port 80", dialog);
  await examine("dialog-restore-changed");
  assert.equal(cli("run", box, "cat state"), "later");
  await button("Restore amber-fox anyway", dialog).click();
  await sees(/Restored to “fresh install”/);
});

test("what is off says why", async (t) => {
  const [enrolment, threads] = [
    { box, key: "k", at: new Date().toISOString(), madeFor: "box" },
    [{ thread: "fix-login", working: false }],
  ];
  await api("/v1/bb/report", {
    machines: [{ id: "host_1", enrolment, active: true, connected: true, threads, terminals: 0 }],
  });
  const restore = button("Restore", row("fresh install"));
  await until("it is off", () => restore.isDisabled());
  assert.match(
    await restore.getAttribute("aria-description"),
    /threads fix-login, and such restores are off/,
  );
  await api("/v1/bb/report", {});

  t.after(() => cli("option", "unset", "general.snapshots.perBox"));
  cli("option", "set", "general.snapshots.perBox=2");
  await sees("may hold 2 snapshots", page.locator("#snapshots"));
  assert.ok(await button("Take snapshot").isDisabled());
});

test("the Snapshots tab searches, filters, sorts, and changes a selection", async () => {
  for (const name of Object.keys(HANDS)) cli("release", name);
  const agents = json("acquire", "--name", "jade-owl", "--thread", "fix-login").id;
  assert.equal(
    attempt(["snapshot", "take", agents, "--name", "tests pass"], "fix-login").status,
    0,
  );
  cli("run", agents, "sudo bb-box-identity unarm");
  cli("snapshot", "take", agents, "--name", "unarmed");
  cli("snapshot", "keep", box, "fresh install", "--days", "2");
  const old = json("snapshot", "fork", box, "fresh install", "--name", "old-heron")[0].id;
  cli("snapshot", "take", old, "--name", "release 1.4");
  cli("snapshot", "keep", old, "release 1.4");
  cli("release", old);
  await open(`?box=${box}`);
  await row("before the migration").hover();
  await examine("box");
  await open("");
  await examine("machines");

  await open("?view=snapshots");
  await sees(/5 snapshots and 1 undo.*1 taken by agents.*1 ending within 7 days/);
  await sees("goes in 2 days", row("fresh install"));
  assert.match(
    await button("Restore", row("release 1.4")).getAttribute("aria-description"),
    /fork it into a new box/,
  );
  await examine("snapshots");
  const shows = (wanted) =>
    until(
      `it shows ${wanted}`,
      async () => `${await page.locator(".snapshot .title bdi").allTextContents()}` === `${wanted}`,
    );
  await page.getByRole("searchbox").fill("POSTGRES");
  await shows(["fresh install"]);
  await page.getByRole("searchbox").fill("fix-login");
  await shows(["unarmed", "tests pass"]);
  await page.getByLabel("Sort by").selectOption("oldest");
  await shows(["tests pass", "unarmed"]);
  await page.getByRole("link", { name: /By agents\s*1/ }).click();
  await shows(["tests pass"]);
  await page.getByRole("link", { name: /By agents/ }).click();

  await page.getByRole("link", { name: "Select" }).click();
  await shows(["tests pass", "unarmed"]);
  await page.getByLabel("All on this page").check();
  await button("Keep…").click();
  await sees(/Skipped.*unarmed.*not fork-safe/s, dialog);
  await examine("dialog-selection");
  await button("Keep 1 snapshot", dialog).click();
  await sees("kept until", row("tests pass"));
  await button("Delete…").click();
  await sees("You kept it until", dialog);
  await button("Delete 2 snapshots", dialog).click();
  await sees("No snapshot matches");
  assert.deepEqual(names(agents), []);
});

test("a field waits for Save, and a switch saves at once", async () => {
  const option = (name) => cli("option", "get", `general.snapshots.${name}`);
  await open("?view=settings");
  await sees("None of your backends charges for snapshots");
  await examine("settings");
  await page.getByLabel("Snapshots per box").fill("51");
  await button("Save").click();
  await sees("from 1 to 50, not");
  await page.getByLabel("Snapshots per box").fill("8");
  await page.getByRole("switch", { name: /own boxes/ }).uncheck();
  await until("it is saved", () => option("agentsRestore") === "false");
  assert.equal(option("perBox"), "5");
  await button("Save").click();
  await until("it is saved", () => option("perBox") === "8");
});

test("several forks are made at once and drawn, and a secret is set and removed", async () => {
  const { id } = json("acquire", "--name", "oak");
  cli("snapshot", "take", "oak", "--name", "acorn");
  await open(`?box=${id}`);
  await row("acorn").hover();
  await button("Fork", row("acorn")).click();
  await dialog.getByLabel("How many").fill("2");
  await button("Make 2 forks", dialog).click();
  await sees("Made 2 forks.");
  cli("snapshot", "restore", "oak", "acorn", "--replace");
  await until("all is drawn", async () => (await page.locator("#tree li").count()) === 5);
  await examine("tree");

  await open("?view=settings");
  await page.getByLabel("Variable").fill("TOKEN");
  await page.getByLabel("Value").fill("hush");
  await page.getByLabel("For the").selectOption("box");
  await page.getByLabel("Called").fill("oak");
  await button("Set").click();
  await sees("for the box oak");
  assert.equal(cli("run", "oak", "echo $TOKEN"), "hush");
  await examine("secrets");
  await button("Remove…").click();
  await sees("It goes from the box oak", dialog);
  assert.equal(cli("run", "oak", "echo $TOKEN"), "hush");
  await button("Remove", dialog).click();
  await sees("Removed TOKEN.");
  assert.equal(cli("run", "oak", "echo $TOKEN"), "");
});

test("the hosts show their checks and room", async () => {
  await open("?view=hosts");
  await page.locator("#host-local progress").waitFor();
  await sees("Identity resets");
  await examine("hosts");
});

test("an image is offered, built and shown, and its output stays text", async () => {
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await open("?view=images");
  await button("Ask an agent to make one").click();
  await sees("The request is copied");
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /box_image_draft/);

  const set = (name, script, projects) =>
    api("/v1/images/set", { name, script, projects, kinds: ["linux"] });
  await set("another", "true", []);
  await set("tools", "echo '<b>made</b>' | tee /opt/made", ["shop"]);
  const tools = page.locator("#image-tools");
  await sees("at start", tools);
  await button("Build…", tools).click();
  await examine("dialog-build");
  await button("Build", dialog).click();
  await tools.getByText("The last build passed").click();
  await sees("| <b>made</b>", tools);
  await tools.locator(".state.good").waitFor();
  await examine("images");

  await page.goto((await api("/v1/web/link", { project: "shop" })).body.url);
  await button("New box").click();
  await dialog.getByLabel("Name").fill("imaged");
  assert.deepEqual(await dialog.getByLabel("Image").locator("option").allTextContents(), [
    "tools (this project’s)",
    "Standard",
    "another",
  ]);
  await button("Make box", dialog).click();
  await page.locator(".heading .state.good").waitFor();
  await sees("tools, built", page.locator("#facts"));
  assert.equal(cli("run", "imaged", "cat /opt/made"), "<b>made</b>");
});

test("no script failed, and nothing came from elsewhere", () => assert.deepEqual(mishaps, []));
