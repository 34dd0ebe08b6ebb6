// Carries the controller's web page through one route of BB's. The page still asks for its sign-in.

import type { Bb } from "./bb.ts";
import { Failure, type Program } from "./program.ts";

const ROUTE = "/page";
/** Not Host and Origin, which are BB's. The others let the page refuse a request from another site. */
const PASSED_ON = ["content-type", "sec-fetch-site", "sec-fetch-dest"];

export function registerPage(bb: Bb, program: Program): void {
  async function relay(request: Request): Promise<Response> {
    // Asked each time: a controller that is down must not have its port's next owner get the cookie.
    const page = await program.call<string>("/v1/web/address", {});
    const { pathname, search, searchParams } = new URL(request.url);
    const headers = new Headers([...request.headers].filter(([name]) => PASSED_ON.includes(name)));
    const cookies = request.headers.get("cookie")?.split(";") ?? [];
    headers.set(
      "cookie",
      cookies.filter((cookie) => cookie.trim().startsWith("bb-box-")).join(";"),
    );
    // An import is too large to hold here.
    const content = searchParams.has("upload")
      ? { body: request.body, duplex: "half" as const }
      : { body: request.method === "POST" ? await request.arrayBuffer() : null };
    const response = await fetch(page + search, {
      method: request.method,
      headers,
      ...content,
      redirect: "manual",
      signal: request.signal,
    });
    const moved = new Headers(response.headers);
    for (const name of ["location", "set-cookie"]) {
      const value = moved.get(name);
      if (value) moved.set(name, value.replace(new URL(page).pathname, pathname));
    }
    return new Response(response.body, { status: response.status, headers: moved });
  }

  for (const method of ["GET", "POST"]) {
    bb.http.route(method, ROUTE, ({ req }) =>
      relay(req.raw).catch((error) => new Response(`${Failure.of(error)}`, { status: 502 })),
    );
  }
}
