// What the project's scripts use without a declaration of their own.

/** The relay writes this command above Pi's extension. */
declare const hook: [string, ...string[]];

/** The test writes this above its hostile visual. */
declare const known: Record<"dashboard" | "key" | "gate" | "outside" | "stun", string>;

declare module "@octokit/openapi/generated/api.github.com.json";
declare module "ajv";
declare module "ajv-formats";
