// A camera on node-wot: thing.js http|coap PHOTO.
//
// Each line of standard input is the level of a `tampered` event.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

import coap from "@node-wot/binding-coap";
import http from "@node-wot/binding-http";
import core from "@node-wot/core";

const [protocol, photo] = process.argv.slice(2);

const servient = new core.Servient();
servient.addServer(protocol === "coap" ? new coap.CoapServer() : new http.HttpServer());
const wot = await servient.start();
const thing = await wot.produce({
  title: "camera",
  properties: {
    zoom: { type: "number" },
    covers: { type: "boolean", readOnly: true, uriVariables: { target: { type: "string" } } },
  },
  actions: {
    take_photo: {
      input: { type: "object", properties: { target: { type: "string" } }, required: ["target"] },
      output: { type: "string", contentEncoding: "base64" },
    },
  },
  events: {
    tampered: { data: { type: "object", properties: { level: { type: "number" } } } },
  },
});

/** @type {import("wot-typescript-definitions").DataSchemaValue} */
let zoom = 1;
thing.setPropertyReadHandler("zoom", async () => zoom);
thing.setPropertyWriteHandler("zoom", async (input) => {
  zoom = await input.value();
});
thing.setPropertyReadHandler("covers", async (options) => {
  const variables = /** @type {{target?: string} | undefined} */ (options?.uriVariables);
  return variables?.target === "hall";
});
thing.setActionHandler("take_photo", async (input) => {
  console.log("photographing", JSON.stringify(await input.value()));
  return readFileSync(photo, "base64");
});
thing.setEventSubscribeHandler("tampered", async () => console.log("subscribed"));
await thing.expose();
console.log("ready");

for await (const line of createInterface({ input: process.stdin })) {
  thing.emitEvent("tampered", { level: Number(line) });
}
