// Prints each of Zigbee2MQTT's device definitions as a line, in the form that `bridge/devices` has.

import { createRequire } from "node:module";

import { prepareDefinition } from "zigbee-herdsman-converters";

const definitions = createRequire(import.meta.url)("zigbee-herdsman-converters/devices/index");

for (const written of definitions.default) {
  const { vendor, model, description, exposes: given } = prepareDefinition(written);
  const exposes = typeof given === "function" ? given({ isDummyDevice: true }, {}) : given;
  console.log(JSON.stringify({ vendor, model, description, exposes }));
}
