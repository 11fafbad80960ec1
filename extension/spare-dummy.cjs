/** The extension on which a spare tries its stop. As CommonJS, it loads without Pi's compiler. */

const stage = Symbol.for("pi-subagents-tui.dummy");

Reflect.set(globalThis, stage, "imported");
module.exports = () => void Reflect.set(globalThis, stage, "run");
