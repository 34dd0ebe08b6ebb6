import assert from "node:assert/strict";
import { request } from "node:http";
import { test } from "node:test";
import { attempt, cli, connection, json } from "../agents/install.js";

/** Not `fetch`, which will not send every header. */
function send(url, headers = {}, fields = undefined) {
  return new Promise((resolve, reject) => {
    request(url, { method: fields ? "POST" : "GET", headers, agent: false }, async (response) => {
      const text = Buffer.concat(await response.toArray()).toString();
      resolve({ status: response.statusCode, headers: response.headers, text });
    })
      .on("error", reject)
      .end(fields && `${new URLSearchParams(fields)}`);
  });
}

const { url, page } = json("web");
const signedIn = await send(url);
const cookie = signedIn.headers["set-cookie"][0].split(";")[0];
const [, proof] = /data-proof="(\w+)"/.exec((await send(page, { cookie })).text);
const save = { action: "settings", "general.snapshots.perBox": 7 };
const perBox = () => cli("option", "get", "general.snapshots.perBox");

test("a link works once, and its cookie goes to no other path", async () => {
  assert.equal(signedIn.status, 303);
  assert.ok(signedIn.headers["set-cookie"][0].includes(`Path=${new URL(page).pathname}; `));
  assert.match(signedIn.headers["set-cookie"][0], /HttpOnly; SameSite=Lax/);
  const again = await send(url);
  assert.deepEqual([again.status, again.headers["set-cookie"]], [401, undefined]);
  assert.ok(!(await send(connection().url)).text.includes(new URL(page).pathname));
});

test("nothing is shown without a session, whatever the bearer credential", async () => {
  const thread = cli("credential", "issue", "work");
  for (const query of ["", "?events=1", "?picture=snaaaaaaaaaaaa", "?view=settings"]) {
    for (const headers of [
      {},
      { authorization: `Bearer ${thread}` },
      { cookie: `bb-box-session=${thread}` },
    ]) {
      assert.equal((await send(page + query, headers)).status, 401);
    }
  }
  assert.match(attempt(["web"], "work").stderr, /only the person/);
  assert.equal((await send(`${connection().url}/v1/boxes/list`, { cookie }, {})).status, 401);
});

test("another site can neither read nor act", async () => {
  const { port } = new URL(page);
  for (const headers of [
    { host: `rebound.example:${port}` },
    { origin: "http://127.0.0.1:1" },
    { "sec-fetch-site": "same-site" },
    { "sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe" },
  ]) {
    assert.equal((await send(page, { cookie, ...headers })).status, 403);
    assert.equal((await send(page, { cookie, ...headers }, { ...save, proof })).status, 403);
  }
  assert.equal((await send(page, { cookie }, save)).status, 401);
  assert.equal((await send(`${page}?upload=1`, { cookie }, { proof })).status, 401);
  assert.equal(perBox(), "5");
  assert.equal((await send(page, { cookie }, { ...save, proof })).status, 200);
  assert.equal(perBox(), "7");
  assert.match(
    (await send(page, { cookie })).headers["content-security-policy"],
    /^default-src 'none'; script-src 'self';/,
  );
});

test("names, notes and searches stay text", async () => {
  const hostile = `"'><img src=x>`;
  const { id } = json("acquire", "--name", "fox");
  const snapshot = json(
    "snapshot",
    "take",
    "fox",
    "--name",
    hostile,
    "--note",
    `</textarea>${hostile}`,
  ).id;
  cli("snapshot", "restore", "fox", snapshot, "--replace");
  const texts = [];
  for (const query of [
    `box=${id}`,
    "view=snapshots",
    `view=snapshots&select=1&q=${encodeURIComponent(hostile)}`,
  ]) {
    texts.push((await send(`${page}?${query}`, { cookie })).text);
  }
  for (const dialog of [
    "restore",
    "fork",
    "keep",
    "move",
    "rename",
    "note",
    "delete",
    "release",
    "delete-selected",
  ]) {
    texts.push(
      JSON.parse((await send(page, { cookie }, { dialog, snapshot, box: id, proof })).text).dialog,
    );
  }
  for (const text of texts)
    assert.deepEqual([text.includes("&lt;img src=x"), text.includes("<img src=x")], [true, false]);
});

test("a snapshot's files and changes stay text, and a download is never shown", async () => {
  const name = "<img src=x> é.html";
  cli("run", "fox", `mkdir w && seq 100000 >'w/${name}'`);
  const { id } = json("snapshot", "take", "fox", "--name", "files");
  cli("run", "fox", `echo '<img src=x>' >>'w/${name}'`);
  const open = (view, path) =>
    send(`${page}?${new URLSearchParams({ view, snapshot: id, path })}`, { cookie });
  for (const [view, path, words] of [
    ["files", "w", "&lt;img src=x&gt; é.html"],
    ["changes", "/", "/home/box/w/&lt;img src=x&gt; é.html"],
    ["lines", `w/${name}`, "+&lt;img src=x&gt;"],
    ["download", "<img src=x>", "is not in the snapshot"],
  ]) {
    const { text } = await open(view, path);
    assert.deepEqual([text.includes(words), text.includes("<img src=x")], [true, false], text);
  }
  const file = await open("download", `w/${name}`);
  assert.equal(file.text, Array.from({ length: 100000 }, (_, line) => `${line + 1}\n`).join(""));
  assert.equal(file.headers["content-type"], "application/octet-stream");
  assert.match(file.headers["content-disposition"], /^attachment; filename\*=UTF-8''%3Cimg%20/);
  assert.match((await open("download", "w")).headers["content-disposition"], /w\.tar$/);
});

test("a dialog that was not seen runs nothing", async () => {
  const [{ id: snapshot }] = json("snapshot", "list", "fox");
  const { text } = await send(
    page,
    { cookie },
    { dialog: "delete", snapshot, run: 1, shown: "other", proof },
  );
  assert.match(text, /has changed since you saw it/);
  assert.equal(json("snapshot", "list", "fox")[0].id, snapshot);
});

test("a session outlives a restart, and ends at its sign-out", async () => {
  cli("down");
  cli("up");
  assert.equal((await send(page, { cookie }, { action: "sign-out", proof })).status, 200);
  assert.equal((await send(page, { cookie })).status, 401);
});
