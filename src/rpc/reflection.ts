import {
  createRegistry,
  type DescFile,
  type DescService,
  type MessageInitShape,
  type Registry,
  toBinary,
} from "@bufbuild/protobuf";
import { FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";
import { Code, quote } from "../common/stator-error.js";
import {
  ServerReflection,
  type ServerReflectionRequest,
  type ServerReflectionResponseSchema,
} from "../gen/grpc/reflection/v1/reflection_pb.js";
import { ServerReflection as ServerReflectionAlpha } from "../gen/grpc/reflection/v1alpha/reflection_pb.js";
import type { HealthState } from "./health.js";
import { bind, type ServiceBinding } from "./service-binding.js";

type Reply = MessageInitShape<typeof ServerReflectionResponseSchema>["messageResponse"];

/** What a port serves. */
interface Schema {
  services: readonly DescService[];
  files: readonly DescFile[];
  registry: Registry;
}

/** `bindings`, with the health and reflection services that every port has. */
export function withStandardServices(bindings: readonly ServiceBinding[], health: HealthState): ServiceBinding[] {
  const described = [...bindings, health.binding(bindings)];
  const services = [...described.map(({ service }) => service), ServerReflection, ServerReflectionAlpha];
  const files = withImports(services.map(({ file }) => file));
  const schema = { services, files, registry: createRegistry(...files) };
  const { handlers } = bind(ServerReflection, {
    async *serverReflectionInfo(requests) {
      for await (const { host, messageRequest } of requests) {
        const messageResponse = answer(messageRequest, schema);
        yield { validHost: host, originalRequest: { host, messageRequest: plain(messageRequest) }, messageResponse };
      }
    },
  });
  // The two versions differ only in their package name.
  return [...described, { service: ServerReflection, handlers }, { service: ServerReflectionAlpha, handlers }];
}

type Question = ServerReflectionRequest["messageRequest"];

/** Without its type name, the question can be echoed in either version. */
function plain(question: Question): Question {
  if (question.case !== "fileContainingExtension") return question;
  const { $typeName: _, ...value } = question.value;
  return { case: question.case, value } as Question;
}

function answer(question: Question, { services, files, registry }: Schema): Reply {
  switch (question.case) {
    case "listServices":
      return { case: "listServicesResponse", value: { service: services.map(({ typeName }) => ({ name: typeName })) } };
    case "fileByFilename":
      return describe(
        files.find(({ proto }) => proto.name === question.value),
        question.value,
      );
    case "fileContainingSymbol": {
      // Methods, fields and enum values are found through their parent.
      const parent = question.value.slice(0, question.value.lastIndexOf("."));
      return describe((registry.get(question.value) ?? registry.get(parent))?.file, question.value);
    }
    case "allExtensionNumbersOfType":
      return { case: "allExtensionNumbersResponse", value: { baseTypeName: question.value } };
    default:
      return describe(undefined, "that extension");
  }
}

function describe(file: DescFile | undefined, name: string): Reply {
  if (!file) {
    return { case: "errorResponse", value: { errorCode: Code.NotFound, errorMessage: `${quote(name)} is not known` } };
  }
  const fileDescriptorProto = withImports([file]).map(({ proto }) => toBinary(FileDescriptorProtoSchema, proto));
  return { case: "fileDescriptorResponse", value: { fileDescriptorProto } };
}

function withImports(roots: readonly DescFile[]): DescFile[] {
  const files = new Set(roots);
  for (const file of files) for (const dependency of file.dependencies) files.add(dependency);
  return [...files];
}
