import { z } from "zod";
import { type OptionSpecs, option } from "../../cli/options/option-spec.js";
import { MAX_REPLICAS } from "../../planner/scaler.js";
import { ALL_OPTIONS, ROLE_NAMES, ROLES, type RoleName, settable } from "../roles.js";

// The keys that the file has beside the commands' options. The parser and the JSON Schema both read them here.

export const FORMAT_VERSION = 1;
export const MAX_SERVICES = 64;
export const SERVICE_NAME = /^\w[\w.-]{0,62}$/;

export const FILE_KEYS = {
  version: option(z.int().min(1).default(1), "number", "the version of the file's format"),
  common: { help: "options for every service whose role has them" },
  services: { help: "what to run, by name" },
};

export const SERVICE_KEYS = {
  role: option(z.enum(ROLE_NAMES), "role", "what the service is (default: its name)"),
  replicas: option(z.int().min(0).max(MAX_REPLICAS).default(1), "count", "how many processes run it"),
};

export const RESOURCES_KEY = { resources: { help: "what each replica may use" } };

export const RESOURCE_KEYS = {
  cpu: { help: "compute threads, as cores or as thousandths such as 1500m, rounded up", option: "threads" },
  memory: { help: "the KV cache's budget, in bytes or with a unit, such as 2Gi or 512M", option: "kvCacheMemory" },
  gpu: { help: "how many devices each replica gets, or a list of ids for the replicas to divide", option: "device" },
};

export const COMMON_OPTIONS = settable(ALL_OPTIONS);

export const optionsOf = (role: RoleName): OptionSpecs => settable(ROLES[role].options);
