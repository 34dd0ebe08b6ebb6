import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import plugin from "../../packaging/bb-plugin/server.ts";
import { attempt, cli, json, program, until } from "./install.js";
import { NOWHERE, StandInBb } from "./stand-in-bb.js";

const bb = new StandInBb();
const project = join(bb.laptop, "project");
mkdirSync(project);
bb.addThread("thr_a");
cli("option", "set", `general.images.nodeUrl=${NOWHERE}`, `general.images.githubUrl=${NOWHERE}`);
cli("down");
await bb.load(plugin, { program, reportSeconds: 1 });
after(() => bb.unload());

const view = (name) => json("list", "--all").find((box) => box.name === name);
const machineOf = (name) => until(`${name} is a machine`, () => view(name).bbMachine);
const hostIdIn = (box) => JSON.parse(cli("run", box, "cat .bb-machines/*/auth.json")).hostId;
/** A call of a tool that changes something follows a whole report. */
const reported = () => bb.tool("box_stop", { box: "none" }, "thr_a");

async function ok(name, given, thread = "thr_a") {
  const { text, isError } = await bb.tool(name, given, thread);
  assert.equal(isError, false, text);
  return text;
}

function makeItReset(name) {
  const { id } = view(name);
  cli("run", id, "sudo sed -i 's/^mac .*/mac 02:00:00:00:00:01/' /etc/bb-box/identity");
  cli("stop", id);
  cli("start", id);
}

test("without the program it asks to be set up", async () => {
  const bare = new StandInBb();
  await bare.load(plugin, { program: join(project, "missing") });
  assert.match(bare.needsConfiguration, /Install bb-box/);
});

test("it starts BB Box, again if it stops, and registers all that it has", async () => {
  const isUp = () => attempt(["sweep"]).status === 0;
  await until("it is up", isUp);
  cli("down");
  await until("it is up again", isUp);
  assert.equal(bb.tools.size, 28);
  assert.equal(bb.command.name, "box");
  assert.ok(bb.providers.get(bb.environments[0].machineProviderId).ephemeral);
});

test("a box enrols, and its fork as another machine", async () => {
  await ok("box_acquire", { name: "fox" });
  assert.match(await ok("box_enrol", { box: "fox" }), /fox is the BB machine host_/);
  await ok("box_snapshot", { box: "fox", name: "clean" });
  await ok("box_fork", { box: "fox", snapshot: "clean", name: "cub" });
  const machines = [await machineOf("fox"), await machineOf("cub")];
  assert.notEqual(machines[0], machines[1]);
  assert.deepEqual([hostIdIn(view("fox").id), hostIdIn(view("cub").id)], machines);
  await ok("box_release", { box: "cub" });
  await until("BB drops it", () => bb.hosts.get(machines[1]).lifecycle.phase === "destroyed");
});

test("a restored box has its access file before its daemon starts again", async () => {
  const { id, bbMachine } = view("fox");
  await ok("box_run", { box: "fox", command: "echo stale > .config/bb-box/env" });
  await ok("box_snapshot", { box: "fox", name: "stale" });
  await ok("box_restore", { box: "fox", snapshot: "stale", replace: true });
  bb.hosts.get(bbMachine).status = "disconnected";
  await until("it connects", () => bb.hosts.get(bbMachine).status === "connected");
  assert.deepEqual(bb.bootstraps.at(-1), {
    key: bb.hosts.get(bbMachine).key,
    output: `export BB_BOX_ID=${id}\n`,
  });
});

test("threads and terminals on a box hold it", async () => {
  const restore = () =>
    bb.tool("box_restore", { box: "fox", snapshot: "clean", replace: true }, "thr_a");
  bb.terminals.push({ id: "term_1", hostId: view("fox").bbMachine, status: "running" });
  assert.match((await restore()).text, /would end a BB terminal/);
  bb.terminals[0].status = "exited";

  const [, thread] = /new thread is (\w+)/.exec(
    await ok("box_thread", { box: "fox", prompt: "Hello" }),
  );
  assert.match((await restore()).text, /such restores are off/);
  assert.match((await bb.cli(["stop", view("fox").id])).stderr, /a thread is working on fox/);
  assert.match((await bb.cli(["release", view("fox").id])).stderr, /would take the worktree/);
  assert.match(await ok("box_list", {}, thread), /fox.*this thread runs on it/);

  bb.archive(thread);
  await until("the thread has left", () => view("fox").threadsOnIt.length === 0);
  bb.failing.add("hosts.list");
  assert.match((await restore()).text, /BB failed at hosts.list/);
  assert.equal((await bb.cli(["release", "fox"], "thr_a")).exitCode, 75);
  assert.match(attempt(["doctor"]).stdout, /BB cannot be read/);
  await ok("box_run", { box: "fox", command: "true" });
  bb.failing.clear();
  assert.equal((await restore()).isError, false);
});

test("BB's form asks for the yes, and each result can wake the agent", async (t) => {
  t.after(() => cli("option", "unset", "general.snapshots.agentsRestore"));
  cli("option", "set", "general.snapshots.agentsRestore=false");
  const restore = () => ok("box_restore", { box: "fox", snapshot: "clean", replace: true });
  const yes = { outcome: "submitted", value: { yes: true } };
  bb.answerForm = ({ threadId, timeoutMs, title }) => {
    assert.deepEqual([threadId, timeoutMs, title], ["thr_a", 600_000, 'Restore fox to "clean"?']);
    return { outcome: "cancelled", reason: "timeout" };
  };
  assert.match(await restore(), /nothing was restored/);
  bb.answerForm = () => {
    bb.addThread("thr_late", view("fox").bbMachine);
    return yes;
  };
  assert.match(await restore(), /such restores are off/);
  bb.archive("thr_late");
  bb.answerForm = () => yes;
  assert.match(await restore(), /Restored fox to "clean", on a yes given in thr_a/);
});

test("an export is refused before it is made, as BB could not carry it", async () => {
  const tool = await bb.tool("box_export", { box: "fox", snapshot: "clean", to: "out" }, "thr_a");
  const line = await bb.cli(["snapshot", "export", "fox", "clean", "--to", "out"], "thr_a");
  for (const text of [tool.text, line.stderr])
    assert.match(text, /20 MiB that BB carries.*`bb-box snapshot export`/s);
});

test("bb box gives one trimmed answer, with the caller's rights", async () => {
  const long = await bb.cli(
    ["run", "fox", "seq 500000; head -c 2000000 /dev/urandom >&2; exit 3"],
    "thr_a",
  );
  assert.equal(long.exitCode, 3);
  assert.match(long.stdout, /^1\n.*bytes left out.*\n500000\n$/s);
  assert.match((await bb.cli(["--help"])).stdout, /Usage:/);
  const keep = ["snapshot", "keep", view("fox").id, "clean"];
  assert.deepEqual([(await bb.cli(keep, "thr_a")).exitCode, (await bb.cli(keep)).exitCode], [1, 0]);
  for (const words of [
    ["shell", "fox"],
    ["forward", "fox", "80"],
    ["--json", "down"],
    ["events", "-f"],
    ["plugin", "describe"],
  ]) {
    const { exitCode, stderr } = await bb.cli(words, "thr_a");
    assert.deepEqual([exitCode, /Use `bb-box \w+` in a terminal/.test(stderr)], [1, true], stderr);
  }
});

test("a path means the caller's machine", async () => {
  writeFileSync(join(project, "data.bin"), Buffer.from([0, 255]));
  assert.equal((await bb.cli(["copy", "data.bin", "fox:"], "thr_a")).exitCode, 0);
  assert.equal((await bb.cli(["copy", "fox:data.bin", "/tmp/out/"], "thr_a")).exitCode, 0);
  assert.deepEqual([...readFileSync(join(bb.laptop, "tmp/out/data.bin"))], [0, 255]);
  assert.match((await bb.cli(["copy", program, "fox:"], "thr_a")).stderr, /BB cannot read/);
  assert.match(
    (await bb.cli(["copy", program, `fox:x=${program}`], "thr_a")).stderr,
    /BB cannot read/,
  );
  mkdirSync(join(bb.laptop, dirname(program)), { recursive: true });
  writeFileSync(join(bb.laptop, program), "the laptop's");
  await bb.cli(["copy", program, `fox:x=${program}`], "thr_a");
  assert.equal(
    (await bb.cli(["run", "fox", `head -c 20 x=${program}`], "thr_a")).stdout,
    "the laptop's",
  );
  assert.match((await bb.cli(["config", "apply", program])).stderr, /which machine/);

  await ok("box_copy", { box: "fox", direction: "to_box", from: "data.bin", to: "again.bin" });
  await ok("box_copy", { box: "fox", direction: "from_box", from: "again.bin" });
  assert.deepEqual([...readFileSync(join(project, "again.bin"))], [0, 255]);
  await ok("box_snapshot", { box: "fox", name: "files" });
  await ok("box_get", { box: "fox", snapshot: "files", path: "again.bin", to: "got.bin" });
  assert.deepEqual([...readFileSync(join(project, "got.bin"))], [0, 255]);
  await ok("box_snapshot_delete", { box: "fox", snapshot: "files" });
  symlinkSync(join(bb.laptop, "tmp/out"), join(project, "link"));
  for (const path of ["/tmp/out/new", "../tmp/out/new", "link/new"]) {
    assert.ok(
      (
        await bb.tool(
          "box_copy",
          { box: "fox", direction: "from_box", from: "again.bin", to: path },
          "thr_a",
        )
      ).isError,
    );
  }
  assert.ok(!existsSync(join(bb.laptop, "tmp/out/new")));
  assert.ok(
    (await bb.tool("box_copy", { box: "fox", direction: "to_box", from: "link/data.bin" }, "thr_a"))
      .isError,
  );
});

test("one route carries the web page, which still needs its sign-in", async () => {
  assert.equal((await bb.http("/page")).status, 401);
  assert.notEqual((await bb.cli(["web"])).exitCode, 0);
  const link = cli("web");
  const { headers: given } = await bb.http("/page", `?${new URLSearchParams({ signin: link })}`);
  assert.equal(given.get("location"), "/api/v1/plugins/bb-box/http/page");
  assert.ok(given.get("set-cookie").includes(`Path=${given.get("location")};`));

  const headers = {
    cookie: `other=1; ${given.get("set-cookie").split(";")[0]}`,
    origin: "http://bb.example",
  };
  const text = await (await bb.http("/page", "?view=threads", { headers })).text();
  assert.match(text, />fox</);
  assert.doesNotMatch(text, /(href|src)="[^?]/);
  const body = new URLSearchParams({ dialog: "new", proof: /data-proof="(\w+)"/.exec(text)[1] });
  assert.match(
    (await (await bb.http("/page", "", { method: "POST", headers, body })).json()).dialog,
    /New box/,
  );
  const crossSite = { ...headers, "sec-fetch-site": "cross-site" };
  assert.equal(
    (await bb.http("/page", "", { method: "POST", headers: crossSite, body })).status,
    403,
  );
  const events = (await bb.http("/page", "?events=1", { headers })).body.getReader();
  assert.match(Buffer.from((await events.read()).value).toString(), /data: changed/);
  await events.cancel();
});

test("a draft reads the thread's workspace through BB", async () => {
  writeFileSync(join(project, ".devcontainer.json"), '{"dockerFile": "Own"}');
  writeFileSync(join(project, "Own"), "FROM debian:12\nRUN marker");
  writeFileSync(join(project, "mise.toml"), "#".repeat(600_000));
  writeFileSync(join(bb.laptop, "private"), "99.99");
  symlinkSync("../private", join(project, ".nvmrc"));
  const text = await ok("box_image_draft", {});
  assert.match(text, /larger than 512 KiB.*escapes the root.*-c marker\n/s);
  assert.doesNotMatch(text, /99\.99/);
  assert.ok((await bb.tool("box_image_draft", { folder: ".." }, "thr_a")).isError);
  assert.match((await bb.cli(["image", "draft"], "thr_a")).stderr, /Use the tool box_image_draft/);
});

test("a box that reset enrols again, once its old machine is gone", async () => {
  const { id, bbMachine: old } = view("fox");
  bb.failing.add("hosts.delete");
  makeItReset("fox");
  const machines = bb.hosts.size;
  await reported();
  await reported();
  assert.equal(bb.hosts.size, machines);

  bb.failing.clear();
  const renewed = await until(
    "it is a new machine",
    () => view("fox").bbMachine !== old && view("fox").bbMachine,
  );
  assert.deepEqual([hostIdIn(id), bb.hosts.get(old).lifecycle.phase], [renewed, "destroyed"]);
});

test("a failed enrolment keeps the box, and is tried again only when asked", async () => {
  bb.failing.add("installer");
  await ok("box_acquire", { name: "owl" });
  assert.match(
    (await bb.tool("box_enrol", { box: "owl" }, "thr_a")).text,
    /did not join BB: the installer failed/,
  );
  await until("BB has cleared up", () =>
    [...bb.hosts.values()].every((host) => host.lifecycle.phase !== "creating"),
  );
  const machines = bb.hosts.size;
  bb.failing.clear();
  await reported();
  assert.deepEqual([bb.hosts.size, view("owl").state], [machines, "ready"]);
  await ok("box_enrol", { box: "owl" });
});

test("a box that does not answer when BB removes its machine is kept until it does", async () => {
  const { bbMachine } = view("owl");
  process.kill(json("up").agentPid, "SIGKILL");
  await bb.remove(bbMachine);
  assert.match(
    bb.removals.find(({ hostId }) => hostId === bbMachine).message,
    /owl does not answer, so it is kept/,
  );
  assert.equal(view("owl"), undefined);
});

test("a stopped box, and an MCP thread's, outlive their machines", async () => {
  const { id } = json("acquire", "--name", "elk", "--thread", "my-folder");
  await reported();
  assert.equal(view("elk").bbMachine, null);
  await bb.cli(["enrol", id]);
  await bb.remove(view("elk").bbMachine);
  await machineOf("fox");
  cli("stop", view("fox").id);
  await bb.remove(view("fox").bbMachine);
  cli("start", view("fox").id);
  assert.deepEqual([view("elk").state, view("fox").state], ["ready", "ready"]);
});

test("New box makes one box for a key, which is never removed for a reset", async () => {
  const provider = bb.environments[0].machineProviderId;
  const host = await bb.create(provider, "thr_new");
  const again = {
    key: "thr_new",
    checkpoint() {},
    report: { step() {} },
    signal: AbortSignal.timeout(60_000),
  };
  assert.equal((await bb.providers.get(provider).create(again)).resource.box, host.resource.box);
  bb.addThread("thr_new", host.id);
  assert.equal(await machineOf(host.name), host.id);

  makeItReset(host.name);
  await reported();
  await reported();
  assert.equal(host.lifecycle.phase, "active");
  const resets = JSON.parse(attempt(["--json", "doctor"]).stdout).filter(
    ({ id }) => id === "identity-resets",
  );
  assert.ok(resets.some(({ detail }) => detail.includes(host.name) && detail.includes("thr_new")));

  bb.archive("thr_new");
  await bb.remove(host.id);
  assert.equal(view(host.name), undefined);
});

test("a New box has the image of its thread's project, or the one that was chosen", async () => {
  await ok("box_image_set", { name: "ours", kinds: ["linux"], script: "true", bake: "never" });
  await ok("box_image_set", { name: "other", kinds: ["linux-docker"], script: "true" });
  const provider = bb.environments[0].machineProviderId;
  assert.deepEqual(await (await bb.http("/images")).json(), ["ours"]);
  for (const [thread, inputs, image] of [
    ["thr_own", {}, "ours"],
    ["thr_plain", { image: "standard" }, "standard"],
  ]) {
    bb.addThread(thread, null);
    const host = await bb.create(provider, thread, inputs);
    assert.equal(view(host.name).image.name, image);
    await bb.remove(host.id);
  }
  const unknown = await bb.create(provider, "thr_lost", { image: "gone" });
  assert.equal(unknown.lifecycle.phase, "destroyed");
  await assert.rejects(bb.create(provider, "thr_odd", { image: 7 }), /an image's name/);
  for (const name of ["ours", "other"]) cli("image", "remove", name);
});

test("a New box that fails to enrol is released", async () => {
  const before = json("list", "--all").length;
  bb.failing.add("installer");
  await bb.create(bb.environments[0].machineProviderId, "thr_never");
  bb.failing.clear();
  assert.equal(json("list", "--all").length, before);
});

test("a thread's boxes go when it ends, but not on BB's error, and never an MCP thread's", async () => {
  const { id } = view("fox");
  await machineOf("fox");
  bb.archive("thr_a");
  for (let count = 0; count < 3; count++) await reported();
  cli("run", id, "true");
  bb.failing.add("threads.get");
  await reported();
  cli("option", "set", "general.threadGraceSeconds=0");
  for (let count = 0; count < 3; count++) await reported();
  assert.equal(view("fox").state, "ready");

  bb.failing.clear();
  await until("it is released", () => view("fox") === undefined);
  assert.deepEqual(
    json("snapshot", "list", "--all").map(({ name }) => name),
    ["clean"],
  );
  assert.equal(view("elk").state, "ready");
});

test("after the plugin has gone, the person can forget what it said", async () => {
  const { id } = view("elk");
  await bb.cli(["enrol", id]);
  bb.addThread("thr_left", view("elk").bbMachine);
  await reported();
  await bb.unload();
  assert.match(attempt(["release", id]).stderr, /thr_left/);
  cli("forget", id);
  cli("release", id);
});

test("a standard build is told to install BB's host app", () => {
  cli("images", "build", "standard", "--pinned");
  assert.equal(json("images", "list")[0].record.missingTools["bb-app"], "it needs Node");
});
