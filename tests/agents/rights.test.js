// Every tool, against every kind of caller and box.

import assert from "node:assert/strict";
import { test } from "node:test";
import { api, attempt, cli, connect, connection, json, until } from "./install.js";

const acquire = (name, thread) =>
  json("acquire", "--name", name, ...(thread ? ["--thread", thread] : [])).id;
const take = (box, name, thread) => {
  const { status, stdout, stderr } = attempt(
    ["--json", "snapshot", "take", box, "--name", name],
    thread,
  );
  assert.equal(status, 0, stderr);
  return JSON.parse(stdout).id;
};

const boxes = {
  ownWithThreads: acquire("lent", "mine"),
  anothersItRunsOn: acquire("borrowed", "secret-thread"),
  machineItRunsOn: acquire("desk"),
  anothers: acquire("secret-box", "secret-thread"),
  machine: acquire("secret-machine"),
  released: acquire("old", "mine"),
};

/** Says, as the plugin would, which threads run on which boxes. */
async function report(threadsOn, terminals = 0) {
  const machines = Object.entries(threadsOn).map(([box, threads]) => ({
    id: `host_${box}`,
    enrolment: { box, key: box, at: new Date().toISOString(), madeFor: "box" },
    active: true,
    connected: true,
    threads: threads.map((thread) => ({ thread, working: false })),
    terminals,
  }));
  assert.equal((await api("/v1/bb/report", { machines })).status, 200);
}

const PRESENCE = {
  [boxes.ownWithThreads]: ["secret-thread"],
  [boxes.anothersItRunsOn]: ["mine", "secret-thread"],
  [boxes.machineItRunsOn]: ["mine", "secret-thread"],
};
await report(PRESENCE);
for (const box of Object.values(boxes)) take(box, "secret-of-the-person");
for (const box of Object.keys(PRESENCE)) take(box, "secret-of-another", "secret-thread");
cli("snapshot", "keep", boxes.released, "secret-of-the-person");
cli("release", boxes.released);

const box = acquire("fox", "mine");

const inBox = (box) =>
  cli(
    "run",
    box,
    "--",
    "env",
    "-u",
    "BB_BOX_CREDENTIAL",
    "sh",
    "-c",
    ". .config/bb-box/env; echo $BB_BOX_CREDENTIAL",
  );
const CALLERS = {
  stdio: { thread: "mine" },
  "an issued credential": { credential: cli("credential", "issue", "mine") },
  "a box's credential": { credential: inBox(boxes.ownWithThreads) },
};

const [YES, NO, HIDDEN] = ["yes", "refused", "notFound"];
const KINDS = [
  "own",
  "ownWithThreads",
  "anothersItRunsOn",
  "machineItRunsOn",
  "anothers",
  "machine",
  "released",
];
const unseen = [HIDDEN, HIDDEN, HIDDEN];
const TABLE = [
  ["box_status", {}, [YES, YES, YES, YES, ...unseen]],
  ["box_snapshot", { name: "mine" }, [YES, YES, YES, YES, ...unseen]],
  ["box_snapshots", {}, [YES, YES, YES, YES, ...unseen]],
  ["box_run", { command: "true", wait_seconds: 0 }, [YES, YES, NO, NO, ...unseen]],
  ["box_job", { job: "none" }, [YES, YES, NO, NO, ...unseen]],
  ["box_copy", { direction: "to_box", to: "a", content: "a" }, [YES, YES, NO, NO, ...unseen]],
  ["box_image_draft", {}, [YES, YES, NO, NO, ...unseen]],
  ["box_resize", { cores: 1 }, [YES, YES, NO, NO, ...unseen]],
  ["box_restore", { snapshot: "mine", replace: true }, [YES, NO, NO, NO, ...unseen]],
  ["box_diff", { snapshot: "mine" }, [YES, NO, NO, NO, ...unseen]],
  ["box_files", { snapshot: "mine" }, [YES, NO, NO, NO, ...unseen]],
  ["box_get", { snapshot: "mine", path: "/etc/passwd" }, [YES, NO, NO, NO, ...unseen]],
  ["box_move", { snapshot: "mine", host: "local" }, ["usage", NO, NO, NO, ...unseen]],
  ["box_fork", { snapshot: "mine" }, [YES, NO, NO, NO, ...unseen]],
  ["box_fork", {}, [YES, NO, NO, NO, ...unseen]],
  ["box_snapshot_delete", { snapshot: "mine" }, [YES, YES, YES, YES, ...unseen]],
  ["box_stop", {}, [YES, YES, NO, NO, ...unseen]],
  ["box_start", {}, [YES, YES, NO, NO, ...unseen]],
  ["box_release", {}, [YES, NO, NO, NO, ...unseen]],
];

for (const [caller, options] of Object.entries(CALLERS)) {
  test(`the table, for ${caller}`, async () => {
    const { call, ok } = await connect(options);
    const own = (await ok("box_acquire")).box;
    assert.equal(own.thread, "mine");
    const listed = await ok("box_list");
    assert.deepEqual(
      listed.boxes.map(({ name }) => name),
      ["lent", "borrowed", "desk", "fox", own.name],
    );
    assert.doesNotMatch(JSON.stringify([listed, await ok("box_snapshots")]), /secret/);

    const jobs = {};
    for (const [tool, given, expected] of TABLE) {
      const found = [];
      for (const kind of KINDS) {
        const job = tool === "box_job" && jobs[kind] && { job: jobs[kind] };
        const answer = await call(tool, { box: boxes[kind] ?? own.id, ...given, ...job });
        assert.doesNotMatch(JSON.stringify(answer), /secret/, `${tool} on ${kind}`);
        found.push(answer.error ?? YES);
        jobs[kind] ??= answer.job;
        if (tool === "box_fork" && !answer.isError) await ok("box_release", { box: answer.box.id });
      }
      assert.deepEqual(found, expected, tool);
    }
  });
}

test("BB's two tools follow the same table", async () => {
  for (const [name, more] of [
    ["box_enrol", {}],
    ["box_thread", { prompt: "Hello" }],
  ]) {
    const found = [];
    for (const kind of KINDS.slice(1)) {
      const call = {
        name,
        arguments: { box: boxes[kind], ...more },
        frontEnd: { bb: { workspace: null } },
      };
      const { body } = await api(
        "/v1/tools/call",
        call,
        CALLERS["an issued credential"].credential,
      );
      found.push(body.structured?.error ?? YES);
    }
    assert.deepEqual(found, [YES, NO, NO, ...unseen], name);
  }
});

test("the person's credential calls no tool unless it names a thread", async () => {
  const { refused } = await connect({ credential: connection().credential });
  await refused("box_list", {}, /credential issue/);
});

const agent = await connect({ thread: "mine" });

test("whose snapshot it is decides what the agent may do with it", async () => {
  const snapshots = {
    person: take(box, "person"),
    kept: take(box, "kept", "mine"),
    own: take(box, "own", "mine"),
  };
  cli("snapshot", "keep", box, "kept");
  snapshots.undo = json("snapshot", "restore", box, "own", "--replace").undo.id;
  const outcomes = async (tool, more) => {
    const found = [];
    for (const snapshot of Object.values(snapshots))
      found.push((await agent.call(tool, { box, snapshot, ...more })).error ?? YES);
    return found;
  };
  assert.equal((await agent.ok("box_snapshots", { box })).snapshots.length, 4);
  assert.deepEqual(await outcomes("box_fork"), [YES, NO, YES, YES]);
  assert.deepEqual(await outcomes("box_snapshot_delete"), [NO, NO, YES, NO]);
  delete snapshots.own;
  assert.deepEqual(await outcomes("box_restore", { replace: true }), [YES, NO, YES]);
});

test("on a shared box it neither sees, counts nor deletes what others took", async (t) => {
  const box = boxes.machineItRunsOn;
  for (const snapshot of json("snapshot", "list", box).flatMap(({ id, name }) => [id, name])) {
    await agent.refused("box_snapshot_delete", { box, snapshot }, /has no snapshot/);
  }
  assert.equal((await agent.ok("box_status", { box })).box.snapshots, 0);

  t.after(() => cli("option", "unset", "general.snapshots.perBox"));
  cli("option", "set", "general.snapshots.perBox=2");
  await agent.refused(
    "box_snapshot",
    { box },
    /may hold 2 snapshots, and has 2 that this thread cannot see/,
  );
  cli("option", "set", "general.snapshots.perBox=4");
  for (const name of ["first", "second"]) await agent.ok("box_snapshot", { box, name });
  assert.match(
    (await agent.ok("box_snapshot", { box, name: "third" })).text,
    /"first" was deleted/,
  );
  const left = json("snapshot", "list", box).map(({ name }) => name);
  assert.deepEqual(left, ["secret-of-the-person", "secret-of-another", "second", "third"]);
  assert.equal(attempt(["snapshot", "take", box]).status, 1);
});

test("a terminal stops its restore, and a thread stops even the person's", async () => {
  await report({ ...PRESENCE, [box]: [] }, 1);
  await agent.refused(
    "box_restore",
    { box, snapshot: "person", replace: true },
    /would end a BB terminal/,
  );
  await report(PRESENCE);
  const forced = attempt([
    "snapshot",
    "restore",
    boxes.machineItRunsOn,
    "second",
    "--replace",
    "--force",
  ]);
  assert.match(forced.stderr, /threads mine, secret-thread, and such restores are off/);
});

test("boxesPerThread holds for acquires and forks", async (t) => {
  t.after(() => cli("option", "unset", "general.boxesPerThread"));
  cli("option", "set", "general.boxesPerThread=1");
  await agent.refused("box_acquire", {}, /its limit is 1/);
  await agent.refused("box_fork", { box }, /its limit is 1/);
});

test("with BB_THREAD_ID the command line has an agent's rights", () => {
  const restore = ["snapshot", "restore", "fox", "person", "--replace"];
  for (const words of [
    [...restore, "--force"],
    [...restore, "--no-undo"],
    [...restore, "--unflushed"],
    ["snapshot", "keep", "fox", "person"],
    ["snapshot", "unkeep", "fox", "kept"],
    ["snapshot", "fork", "fox", "person", "--as-machine"],
    ["release", "fox", "--delete-kept"],
    ["release", "lent", "--force"],
    ["log", "lent"],
    ["option", "set", "general.snapshots.perBox=9"],
    ["credential", "issue", "mine"],
    ["sweep", "--ended", "secret-thread"],
    ["backup", `${process.env.TMPDIR}/backup.tar`],
    ["down"],
  ]) {
    const { status, stderr } = attempt(words, "mine");
    assert.deepEqual([status, /only the person/.test(stderr)], [1, true], `${words}: ${stderr}`);
  }
  assert.match(
    attempt(["list", "--thread", "secret-thread"], "mine").stderr,
    /cannot name another thread/,
  );
  assert.equal(attempt(["run", boxes.anothers, "true"], "mine").status, 125);
  for (const words of [
    ["list", "--all"],
    ["snapshot", "list", "--all"],
    ["events", "--limit", "999"],
    ["log", "fox"],
  ]) {
    const { stdout } = attempt(["--json", ...words], "mine");
    assert.match(stdout, /"fox"/);
    assert.doesNotMatch(stdout, /secret/, words.join(" "));
  }
});

test("no call that is the person's takes an agent's credential", async () => {
  const { paths } = await (await fetch(`${connection().url}/v1/openapi.json`)).json();
  const FOR_AGENTS =
    /^\/v1\/(status|boxes\/|snapshots\/(list|tree|diff|files|get|export|import|move|fork)|checkpoints\/|secrets\/|operations\/|events|tools\/|sessions\/|bb\/enrol|images\/(list|show|set|remove))/;
  for (const path of Object.keys(paths).filter((path) => !FOR_AGENTS.test(path))) {
    const { body } = await api(path, {}, CALLERS["a box's credential"].credential);
    assert.match(body.message, /only the person/, path);
  }
});

test("a thread cannot follow another's operation, or answer its form", async (t) => {
  const [mine, theirs] = [
    CALLERS["an issued credential"].credential,
    cli("credential", "issue", "secret-thread"),
  ];
  const begin = {
    id: "opaaaaaaaaaaaa",
    request: { operation: "change", box: { name: "fox" }, change: { kind: "start" } },
  };
  assert.equal((await api("/v1/operations/begin", begin, mine)).status, 200);
  assert.equal((await api("/v1/operations/follow", { id: begin.id }, mine)).status, 200);
  assert.equal((await api("/v1/operations/follow", { id: begin.id }, theirs)).status, 404);
  assert.equal((await api("/v1/boxes/list", {}, theirs, { "bb-box-thread": "mine" })).status, 409);

  t.after(() => cli("option", "unset", "general.snapshots.agentsRestore"));
  cli("option", "set", "general.snapshots.agentsRestore=false");
  const call = {
    name: "box_restore",
    arguments: { box, snapshot: "person", replace: true },
    canAsk: true,
  };
  const inItsBox = CALLERS["a box's credential"].credential;
  assert.match((await api("/v1/tools/call", call, inItsBox)).body.text, /needs the person's yes/);
  const answer = { form: (await api("/v1/tools/call", call, mine)).body.id, yes: true };
  const isError = async (credential) =>
    (await api("/v1/tools/answer", answer, credential)).body.isError;
  assert.deepEqual(
    [await isError(theirs), await isError(inItsBox), await isError(mine), await isError(mine)],
    [true, true, false, true],
  );
});

test("a box's credential is in no snapshot, is its own in a fork, and ends with the box", async () => {
  const isGood = async (credential) => (await api("/v1/boxes/list", {}, credential)).status === 200;
  const fork = (await agent.ok("box_fork", { box })).box.id;
  const [ofSource, ofFork] = [inBox(box), inBox(fork)];
  assert.notEqual(ofSource, ofFork);
  assert.equal(
    attempt(["run", box, `sudo grep -rqs ${ofSource} /home /etc /var/lib/bb-box`]).status,
    1,
  );
  assert.equal(inBox(boxes.machine), "");
  cli("release", fork);
  assert.deepEqual([await isGood(ofSource), await isGood(ofFork)], [true, false]);

  cli("credential", "revoke", "--thread", "mine");
  assert.deepEqual(
    [await isGood(ofSource), await isGood(CALLERS["an issued credential"].credential)],
    [false, false],
  );
  cli("start", box);
  assert.ok(await isGood(inBox(box)));
});

test("a revoked credential ends its call, and stays revoked after a restart", async () => {
  const { id, credential } = json("credential", "issue", "mine");
  const call = { name: "box_run", arguments: { box, command: "touch began; sleep 900" } };
  const running = api("/v1/tools/call", call, credential);
  await until("it runs", () => attempt(["run", box, "test -e began"]).status === 0);
  const found = inBox(box);
  cli("credential", "revoke", id);
  assert.equal((await api("/v1/boxes/list", {}, found)).status, 401);
  assert.equal((await running).status, 401);
  cli("down");
  cli("up");
  await assert.rejects(connect({ credential }));
  assert.ok(json("credential", "list").every((other) => other.id !== id));
});
