// Eclipse Tahu's codec, a line at a time: JSON becomes a payload in hex, and hex becomes JSON.

import { createInterface } from "node:readline";

import sparkplug from "sparkplug-payload";

const codec = sparkplug.get("spBv1.0");
if (!codec) throw new Error("there is no codec for Sparkplug B");

for await (const line of createInterface({ input: process.stdin })) {
  const answer = line.startsWith("{")
    ? Buffer.from(codec.encodePayload(JSON.parse(line))).toString("hex")
    : JSON.stringify(codec.decodePayload(Buffer.from(line, "hex")));
  console.log(`answer ${answer}`);
}
