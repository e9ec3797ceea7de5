/**
 * The recipe's schema as an editor needs it. An editor sees one file, with no defaults filled in, and that file may
 * extend another: any key may be missing from it, or be deleted with `null`.
 */
export const editorSchema = (recipe) => ({
  $schema: 'http://json-schema.org/draft-07/schema#',
  title: 'A tmax recipe',
  ...JSON.parse(JSON.stringify(recipe, lenient)),
});

function lenient(key, value) {
  // A condition has no type. It tells the kinds of stage or model apart, and does need its key.
  if (key === 'required' && Array.isArray(value) && this.type) return undefined;
  if (key === 'type' && typeof value === 'string') return [value, 'null'];
  return value;
}
