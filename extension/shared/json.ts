/** An object from a model or another extension, whose fields nobody has checked. */

export type Json = Record<string, any>;
