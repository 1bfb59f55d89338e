import { Code, StatorError } from "./stator-error.js";

// `${NAME}` in the values of a YAML file. Values are expanded after parsing, so a variable cannot add keys or items.

/** An escape, a whole reference, or the start of a form that is refused. */
const REFERENCE = /\$\$\{|\$\{([A-Za-z_]\w*)(?::([-?])([^{}]*))?\}|\$\{/g;
/** How a shell or Kubernetes names a variable. Taken as it stands, it would be a key that anyone can guess. */
const OTHER_SYNTAX = /^\$([A-Z_][A-Z\d_]*|\(\w+\))$/;
const FORMS = `\${NAME}, \${NAME:-default} or \${NAME:?message}`;
/** Unicode reserves these two for a program's inner use. */
const [OPEN, CLOSE] = ["\ufdd0", "\ufdd1"];

/** Hides each reference's braces, which YAML reads as a mapping inside `[…]` or `{…}`. No offset changes. */
export function maskReferences(yaml: string): string {
  return yaml.replace(/\$\{([^{}"'\s]*)\}/g, (_, inside) => `$${OPEN}${inside}${CLOSE}`);
}

export function unmaskReferences(text: string): string {
  return text.replaceAll(OPEN, "{").replaceAll(CLOSE, "}");
}

/** `at` starts an error, which shows nothing of `text` but a variable's name, since the rest may be a secret. */
export function expandVariables(text: string, environment: NodeJS.ProcessEnv, at: string): string {
  const fault = (message: string): StatorError => new StatorError(Code.InvalidArgument, `${at}: ${message}`);
  if (OTHER_SYNTAX.test(text)) throw fault(`a variable must be written as ${FORMS}`);
  return text.replace(REFERENCE, (found, name?: string, operator?: string, operand?: string) => {
    if (found === "$${") return "${";
    if (!name) throw fault(`a variable must be written as ${FORMS}; for a plain \${, write $\${`);
    const value = Object.hasOwn(environment, name) ? environment[name] : undefined;
    if (value) return value;
    if (operator === "-") return operand!;
    throw fault(`the variable ${name} is ${value === undefined ? "not set" : "empty"}${operand ? `: ${operand}` : ""}`);
  });
}
