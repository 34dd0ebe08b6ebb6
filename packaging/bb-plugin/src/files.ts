// A path means the caller's machine, so each file travels through BB, by way of a private folder here.

import { lstat, mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, posix } from "node:path";
import type { Bb } from "./bb.ts";
import { Failure } from "./program.ts";

/** BB carries a file as one JSON message. */
const FILE_LIMIT = 20 << 20;

export interface CallersFile {
  /** Which word of the command line it ends. */
  word: number;
  path: string;
  isWritten: boolean;
  /** What it is called if `path` is a folder. */
  name: string;
}

export interface Place {
  hostId: string;
  folder: string;
  /** No path may lead out of this. */
  rootPath?: string;
}

export async function workspaceOf(bb: Bb, threadId: string): Promise<Place | undefined> {
  const { environmentId } = await bb.sdk.threads.get({ threadId });
  if (environmentId === null) return undefined;
  const { hostId, path } = await bb.sdk.environments.get({ environmentId });
  return path === null ? undefined : { hostId, folder: path };
}

/** Runs `work` with words that name copies of the files. What it wrote goes back if `isGood`. */
export async function withFiles<Result>(
  bb: Bb,
  place: Place | undefined,
  line: { words: string[]; files: CallersFile[] },
  work: (words: string[], scratch: string) => Promise<Result>,
  isGood: (result: Result) => boolean,
): Promise<Result> {
  if (place === undefined && line.files.length > 0) {
    throw new Failure(
      "BB does not say which machine that path is on",
      "Use `bb-box` on that machine.",
    );
  }
  const scratch = await mkdtemp(join(tmpdir(), "bb-box-"));
  const copyOf = (file: CallersFile): string => join(scratch, `${file.word}`, file.name || "file");
  try {
    const words = [...line.words];
    for (const file of line.files) {
      await mkdir(join(scratch, `${file.word}`));
      if (place && !file.isWritten) await fetch(bb, place, file, copyOf(file));
      words[file.word] = words[file.word]?.slice(0, -file.path.length) + copyOf(file);
    }
    const result = await work(words, scratch);
    for (const file of line.files) {
      if (place && file.isWritten && isGood(result)) await deliver(bb, place, file, copyOf(file));
    }
    return result;
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

export type Read = { kind: "read"; folder: string; paths: string[]; mostBytes: number };
type Found = { base64: string } | { refused: string } | null;

/** What is at each path of a project. BB lists no folder, so those are null. */
export async function readForTool(
  bb: Bb,
  { hostId, folder }: Place,
  errand: Read,
): Promise<Record<string, Found>> {
  async function find(relative: string): Promise<Found> {
    if (relative.endsWith("/")) return null;
    const path = posix.resolve(folder, errand.folder, relative);
    try {
      const file = await bb.sdk.files.read({ hostId, rootPath: folder, path });
      const bytes = Buffer.from(file.content, file.contentEncoding);
      if (bytes.length <= errand.mostBytes) return { base64: bytes.toString("base64") };
      return { refused: `it is larger than ${errand.mostBytes >> 10} KiB` };
    } catch (error) {
      const why = Failure.of(error).message;
      const isAbsent = /ENOENT|ENOTDIR|EISDIR|not.?found|no such|not exist|directory/i.test(why);
      return isAbsent ? null : { refused: `BB cannot read it: ${why}` };
    }
  }
  const entries = errand.paths.map(async (path) => [path, await find(path)] as const);
  return Object.fromEntries(await Promise.all(entries));
}

async function fetch(bb: Bb, place: Place, file: CallersFile, copy: string): Promise<void> {
  const { folder, ...where } = place;
  const path = posix.resolve(folder, file.path);
  const { content, contentEncoding } = await bb.sdk.files
    .read({ ...where, path })
    .catch((error) => {
      const why = Failure.of(error).message;
      throw new Failure(
        `BB cannot read ${path}: ${why}`,
        "Check the path. Pack a folder with tar first.",
      );
    });
  await writeFile(copy, Buffer.from(content, contentEncoding));
}

async function deliver(bb: Bb, place: Place, file: CallersFile, copy: string): Promise<void> {
  const found = await lstat(copy);
  if (!found.isFile() || found.size > FILE_LIMIT) {
    throw new Failure(
      "BB carries one file of up to 20 MiB",
      "Pack a folder with tar first, and split a large file.",
    );
  }
  const { folder, ...where } = place;
  const isFolder = /(^|\/)\.{0,2}$/.test(file.path);
  const path = posix.resolve(folder, file.path, isFolder ? file.name : "");
  const content = await readFile(copy, "base64");
  const written = {
    ...where,
    path,
    content,
    contentEncoding: "base64",
    createParents: true,
  } as const;
  await bb.sdk.files.write({ ...written, mode: found.mode & 0o777 }).catch((error) => {
    const why = Failure.of(error).message;
    throw new Failure(
      `BB cannot write ${path}: ${why}`,
      "Check the path. End a folder's with a slash.",
    );
  });
}
