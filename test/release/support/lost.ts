/**
 * The paths of whatever a program could use in `Old` and cannot in `New`; `never` if there is none.
 *
 * Plain assignability will not do. It overlooks a lost optional member, and it refuses any two copies of a class that
 * has private members. This looks at `Levels` nested members, one for each item of the tuple.
 */
export type Lost<Old, New, Path extends string, Levels extends unknown[]> = 0 extends 1 & Old
  ? never // `any` promises nothing.
  : Old extends unknown
    ? true extends KeptByOneOf<Old, New, Levels>
      ? never
      : Compare<Old, New, Path, Levels>
    : never;

/** Each member of an old union needs one member of the new union that keeps all of it. */
type KeptByOneOf<Old, New, Levels extends unknown[]> = New extends unknown
  ? [Compare<Old, New, "", Levels>] extends [never]
    ? true
    : false
  : never;

type Compare<Old, New, Path extends string, Levels extends unknown[]> = Old extends readonly (infer Item)[]
  ? New extends readonly (infer NewItem)[]
    ? Lost<Item, NewItem, `${Path}[]`, Levels>
    : Path
  : Old extends Promise<infer Value> | AsyncIterable<infer Value>
    ? New extends Promise<infer NewValue> | AsyncIterable<infer NewValue>
      ? Lost<Value, NewValue, Path, Levels>
      : Path
    : Old extends object
      ? New extends object
        ? LostInCall<Old, New, Path, Levels> | LostMembers<Old, New, Path, Levels>
        : Path
      : LostValue<Old, New, Path>;

/** Numbers are compared as text, since the members of two copies of an enum are different types. */
type LostValue<Old, New, Path> = Old extends number
  ? `${Old}` extends `${Extract<New, number>}`
    ? never
    : Path
  : Old extends New
    ? never
    : Path;

type LostMembers<Old, New, Path extends string, Levels> = Levels extends [unknown, ...infer Rest]
  ? {
      [Key in keyof Old & string]: Key extends keyof New
        ? Lost<Old[Key], New[Key], `${Path}.${Key}`, Rest>
        : `${Path}.${Key}`;
    }[keyof Old & string]
  : never;

type Callable<Args extends unknown[], Result> = ((...args: Args) => Result) | (new (...args: Args) => Result);

type LostInCall<Old, New, Path extends string, Levels extends unknown[]> =
  Old extends Callable<infer Args, infer Result>
    ? New extends Callable<infer NewArgs, infer NewResult>
      ? LostArguments<Args, NewArgs, `${Path}(…)`, Levels> | Lost<Result, NewResult, `${Path}()`, Levels>
      : Path
    : never;

type LostArguments<
  Old extends unknown[],
  New extends unknown[],
  Path extends string,
  Levels extends unknown[],
> = Old["length"] extends New["length"]
  ? { [Index in keyof Old]-?: Lost<Old[Index], New[Index & keyof New], Path, Levels> }[number]
  : Path;
