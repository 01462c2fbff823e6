// node read_spz.mjs NODE_MODULES FILE: the Gaussians as the format's own library decodes them, in a PLY file's axes.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [modules, file] = process.argv.slice(2);
const { default: start } = await import(pathToFileURL(`${modules}/@adobe/spz/dist/spz.js`));
const spz = await start({ print: console.error });
const cloud = spz.loadSpzFromBuffer(readFileSync(file), { to: spz.CoordinateSystem.RDF });
const names = ["alphas", "colors", "positions", "scales", "rotations", "sh"];
console.log(JSON.stringify(Object.fromEntries(names.map((name) => [name, Array.from(cloud[name])]))));
