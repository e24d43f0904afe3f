// GitHub's published description, put to two uses. Reads JSON on stdin and prints JSON.
//   {"samples": [schema name]}  the least that each schema accepts
//   {"check": [exchange]}       what is wrong with them
const api = require("@octokit/openapi/generated/api.github.com.json");
const Ajv = require("ajv");
const addFormats = require("ajv-formats");

/**
 * @typedef {Record<string, any>} Part Any object of the description.
 * @typedef {{method: string, path: string, query: Record<string, string>, sent: unknown, status: number, reply: unknown}} Exchange
 */

/** @type {(node: Part) => Part} */
const resolve = (node) => (node.$ref ? resolve(String(node.$ref).split("/").slice(1).reduce((at, key) => at[key], api)) : node);

/** @type {(node: Part) => unknown} */
function sample(node) {
  const schema = resolve(node);
  if (schema.nullable) return null;
  if (schema.enum) return schema.enum[0];
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices) return sample(choices[0]);
  if (schema.type === "object") {
    return Object.fromEntries((schema.required ?? []).map((/** @type {string} */ key) => [key, sample(schema.properties[key])]));
  }
  /** @type {Part} */
  const texts = { "date-time": "2020-01-01T00:00:00Z", uri: "https://github.example/" };
  /** @type {Part} */
  const least = { string: texts[schema.format] ?? "x", integer: 1, number: 1, boolean: false, array: [] };
  return least[schema.type];
}

/**
 * OpenAPI's dialect of JSON Schema, as the plain one.
 * @type {(node: any) => unknown}
 */
function plain(node) {
  if (Array.isArray(node)) return node.map(plain);
  if (node === null || typeof node !== "object") return node;
  if (typeof node.$ref === "string") return { $ref: `api${node.$ref}` };
  const { nullable, example, discriminator, ...rest } = node;
  const schema = Object.fromEntries(Object.entries(rest).map(([key, value]) => [key, plain(value)]));
  return nullable === true ? { anyOf: [{ type: "null" }, schema] } : schema;
}

/** @param {Exchange[]} exchanges */
function check(exchanges) {
  const ajv = addFormats(new Ajv({ strict: false, validateSchema: false, logger: false, inlineRefs: false }));
  ajv.addSchema({ components: { schemas: plain(api.components.schemas) } }, "api");
  const compiled = new Map();
  const faults = new Set();
  // Fixed words win over parameters, as in issues/comments.
  const templates = Object.keys(api.paths).sort((a, b) => a.split("{").length - b.split("{").length);
  const patterns = templates.map((template) => new RegExp(`^${template.replace(/\{.*?\}/g, "[^/]+")}$`));
  const error = { $ref: "#/components/schemas/basic-error" };

  for (const { method, path, query, sent, status, reply } of exchanges) {
    /** @param {string} text */
    const fault = (text) => faults.add(`${method} ${path}: ${text}`);
    /** @type {(what: string, schema: Part, value: unknown) => void} */
    const validate = (what, schema, value) => {
      if (!compiled.has(schema)) compiled.set(schema, ajv.compile(plain(schema)));
      const accepts = compiled.get(schema);
      if (!accepts(value)) fault(ajv.errorsText(accepts.errors, { dataVar: what }));
    };
    /** @param {Part} part */
    const schemaOf = (part) => resolve(part).content["application/json"].schema;
    const operation = api.paths[templates[patterns.findIndex((pattern) => pattern.test(path))]]?.[method.toLowerCase()];
    if (!operation) {
      fault("no such operation");
      continue;
    }
    for (const [name, value] of Object.entries(query)) {
      const parameter = operation.parameters.map(resolve).find((/** @type {Part} */ one) => one.in === "query" && one.name === name);
      if (!parameter) fault(`no such parameter: ${name}`);
      else validate(name, parameter.schema, parameter.schema.type === "integer" ? Number(value) : value);
    }
    if (operation.requestBody) validate("request", schemaOf(operation.requestBody), sent);
    // Conditional requests, bad tokens, rate limits and hidden repositories are described once, for all operations.
    if (status === 304 || (status === 302 && operation.responses[status])) continue;
    if (operation.responses[status]) validate("reply", schemaOf(operation.responses[status]), reply);
    else if ([401, 403, 404, 429].includes(status)) validate("reply", error, reply);
    else fault(`no such status: ${status}`);
  }
  return [...faults];
}

const asked = JSON.parse(require("fs").readFileSync(0, "utf8"));
const samples = () => Object.fromEntries(asked.samples.map((/** @type {string} */ name) => [name, sample(api.components.schemas[name])]));
console.log(JSON.stringify(asked.samples ? samples() : check(asked.check)));
