# From rustdoc's JSON, a line for each item that breaks programs by growing: a trait that they
# implement, an enum that they match in full, and a struct that they build from its fields.
.index as $items
| def names(ids; condition): [ids | $items[tostring] | select(condition) | .name] | sort | join(" ");
  # What a public module holds or re-exports, which leaves out the seals.
  [$items[].inner.module // empty | select(.is_stripped | not) | .items[] | $items[tostring]]
| map(.inner.use.id // .id)
| unique[]
| $items[tostring] // empty
| select(any(.attrs[]; . == "non_exhaustive") | not)
| .name as $name
| .inner
| (.trait // empty
    # Any other supertrait seals it.
    | select(all(.bounds[].trait_bound.trait.path // empty; IN("Send", "Sync", "Sized")))
    | "trait \($name) requires only: \(names(.items[]; .inner | .function.has_body // .assoc_const.value | not))"),
  (.enum // empty | "enum \($name) has only: \(names(.variants[]; true))"),
  (.struct.kind | objects | .plain // empty
    | select(.has_stripped_fields | not)
    | "struct \($name) has only: \(names(.fields[]; true))")
