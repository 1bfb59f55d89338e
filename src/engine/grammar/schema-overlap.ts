import { type Conjunction, typeOf } from "./schema.js";

const MAX_DEPTH = 3;

/** True only if no value can satisfy it, by its types and constants or those of a property that it requires. */
export function isImpossible(schema: Conjunction): boolean {
  const isEmpty = ({ types, values }: Conjunction): boolean => (values ?? types).length === 0;
  if (isEmpty(schema)) return true;
  const required = schema.all("required").flat();
  return schema.types.every((type) => type === "object") && required.some((name) => isEmpty(schema.property(name)));
}

/** False only if no value can satisfy both: by their types, their constants, or a property that one requires. */
export function mayOverlap(a: Conjunction, b: Conjunction, depth = 0): boolean {
  if (a.choice) return a.split(a.choice).some((option) => mayOverlap(option, b, depth));
  if (b.choice) return mayOverlap(b, a, depth);
  const [valuesOfA, valuesOfB] = [a.values, b.values];
  const [typesOfA, typesOfB] = [valuesOfA?.map(typeOf) ?? a.types, valuesOfB?.map(typeOf) ?? b.types];
  return [...new Set(typesOfA)].some((type) => {
    if (!typesOfB.includes(type)) return false;
    if (type === "array") return true;
    if (type !== "object") {
      return !valuesOfA || !valuesOfB || valuesOfA.some((value) => valuesOfB.includes(value));
    }
    const required = [...a.all("required"), ...b.all("required")].flat();
    return depth >= MAX_DEPTH || required.every((name) => mayOverlap(a.property(name), b.property(name), depth + 1));
  });
}
