// What a person can choose for a New box on BB's new-thread screen.

import type { Bb, InputsSchema } from "./bb.ts";
import { Failure, type Program } from "./program.ts";

/** Without an image, the box gets that of its thread's project. */
export type Inputs = { image?: string };

export const INPUTS: InputsSchema<Inputs> = {
  "~standard": {
    version: 1,
    vendor: "bb-box",
    validate(given) {
      const { image } = Object(given);
      if (image === undefined) return { value: {} };
      if (typeof image === "string") return { value: { image } };
      return { issues: [{ message: "image must be an image's name" }] };
    },
  },
  toJSONSchema: () => ({ type: "object", properties: { image: { type: "string" } } }),
};

/** Those that cover the default kind, which a New box has. */
async function imageNames(program: Program): Promise<string[]> {
  const [images, { kinds }] = await Promise.all([
    program.call<{ name: string; kinds: string[] }[]>("/v1/images/list", {}),
    program.call<{ kinds: { id: string; isDefault: boolean }[] }>("/v1/config/show", {}),
  ]);
  const kind = kinds.find(({ isDefault }) => isDefault)?.id ?? "";
  return images.filter((image) => image.kinds.includes(kind)).map(({ name }) => name);
}

export function registerImageNames(bb: Bb, program: Program): void {
  bb.http.route("GET", "/images", () =>
    imageNames(program).then(
      (names) => Response.json(names),
      (error) => new Response(`${Failure.of(error)}`, { status: 502 }),
    ),
  );
}
