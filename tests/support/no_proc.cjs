// Loaded into each Pi while Linux acts as a Mac.
const fs = require("node:fs");

for (const name of ["existsSync", "statSync", "readFileSync", "readlinkSync"]) {
	const real = fs[name];
	fs[name] = (path, ...rest) => real(typeof path === "string" ? path.replace(/^\/proc\//, "/no-proc/") : path, ...rest);
}
require("node:module").syncBuiltinESMExports();
