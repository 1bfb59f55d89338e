import { z } from "zod";
import { JOIN_TOKEN_PATTERN, JOIN_TOKEN_RULE } from "../../security/join-token.js";
import { inGroup, option, text } from "./option-spec.js";

/** For every process that speaks to a mesh port. */
const CREDENTIAL_OPTIONS = inGroup("security", {
  meshTls: option(z.enum(["consul"]).optional(), "source", "mutual TLS inside the mesh, from Consul Connect"),
  meshCert: option(
    text.optional(),
    "path",
    "mutual TLS inside the mesh, from files: this process's certificate in PEM",
  ),
  meshKey: option(text.optional(), "path", "its key"),
  meshCa: option(text.optional(), "path", "the certificates that sign the mesh's"),
  joinToken: option(
    z.string().regex(JOIN_TOKEN_PATTERN, JOIN_TOKEN_RULE).optional(),
    "token",
    "a secret that every process of the mesh must have; prefer STATOR_JOIN_TOKEN",
    { secret: true },
  ),
});

export const SERVER_SECURITY_OPTIONS = inGroup("security", {
  ...CREDENTIAL_OPTIONS,
  insecure: option(z.boolean().default(false), "", "let a mesh port off loopback take anyone, in plain text"),
});

/** For a command that serves nothing, and so has no endpoint to be named after. */
export const OPERATOR_SECURITY_OPTIONS = inGroup("security", {
  ...CREDENTIAL_OPTIONS,
  meshService: option(text.optional(), "name", "who this command is to Consul Connect (default: NAMESPACE-operator)"),
});
