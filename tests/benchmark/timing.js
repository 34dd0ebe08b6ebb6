import { Agent, request } from "node:http";

const agent = new Agent({ keepAlive: true });

export const median = (times) => times.toSorted((one, other) => one - other)[times.length >> 1];

export const operationId = () =>
  `op${Array.from({ length: 12 }, () => "abcdefghij"[(Math.random() * 10) | 0]).join("")}`;

export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** Lighter than `fetch`, whose own time would hide the server's. */
export function send(url, headers, body) {
  return new Promise((resolve, reject) => {
    request(url, { agent, headers, method: body ? "POST" : "GET" }, async (response) => {
      const text = Buffer.concat(await response.toArray()).toString();
      if (response.statusCode >= 400) reject(new Error(text));
      resolve({ text, headers: response.headers });
    })
      .on("error", reject)
      .end(typeof body === "object" ? JSON.stringify(body) : body);
  });
}
