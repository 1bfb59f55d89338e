import { invalid } from "../common/stator-error.js";

const SCHEME = "dyn://";
const PART = /^[\w-]{1,63}$/;
const PART_RULE = "1 to 63 letters, digits, hyphens or underscores";

export interface Endpoint {
  namespace: string;
  component: string;
  name: string;
}

export function defaultNamespace(): string {
  return checkNamespace(process.env.DYN_NAMESPACE || "dynamo", "DYN_NAMESPACE");
}

export function checkNamespace(namespace: string, field: string): string {
  if (!PART.test(namespace)) throw invalid(field, `must be ${PART_RULE}`, namespace);
  return namespace;
}

export function parseEndpoint(text: string): Endpoint {
  const parts = (text.startsWith(SCHEME) ? text.slice(SCHEME.length) : text).split(".");
  if (parts.length !== 3 || !parts.every((part) => PART.test(part))) {
    throw invalid("endpoint", `must have the form ${SCHEME}namespace.component.endpoint, each part ${PART_RULE}`, text);
  }
  const [namespace, component, name] = parts as [string, string, string];
  return { namespace, component, name };
}

export function formatEndpoint({ namespace, component, name }: Endpoint): string {
  return `${SCHEME}${namespace}.${component}.${name}`;
}

/** What Consul and certificates call an endpoint's instances. Consul's DNS serves no name with an underscore. */
export function serviceNameOf(endpoint: string | Pick<Endpoint, "namespace" | "component">): string {
  const { namespace, component } = typeof endpoint === "string" ? parseEndpoint(endpoint) : endpoint;
  return `${namespace}-${component}`.replaceAll("_", "-").toLowerCase();
}

/** The services that host RegisterService and RouterService. */
export function routingServicesOf(namespace: string): string[] {
  return ["gateway", "router"].map((component) => serviceNameOf({ namespace, component }));
}
