// Prints docs/reference.md, from the recipe's schema.
import { providers } from '../dist/schemas/models.js';
import { Recipe } from '../dist/schemas/recipe.js';
import { Prompts, Solver } from '../dist/schemas/solver.js';
import { stageSchemas } from '../dist/schemas/stages/index.js';

const code = (value) => `\`${typeof value === 'string' ? value : JSON.stringify(value)}\``;
const isSolverKey = (key, field) => JSON.stringify(field) === JSON.stringify(Solver.properties[key]);

function rows({ properties, required = [] }, prefix = '') {
  return Object.entries(properties).flatMap(([key, field]) => {
    if (field.const) return [];
    const fallback = field.default === undefined ? (required.includes(key) ? 'required' : '') : code(field.default);
    const choices = field.enum ? ` One of ${field.enum.map(code).join(', ')}.` : '';
    const row = `| ${code(prefix + key)} | ${fallback} | ${field.description ?? ''}${choices} |`;
    const [inner, step] = field.properties
      ? [field, '.']
      : [field.additionalProperties ?? field.items, field.items ? '[].' : '.NAME.'];
    return [row, ...(inner?.properties && !inner.allOf ? rows(withoutShared(inner), prefix + key + step) : [])];
  });
}

/** The solver's keys are listed once, and `seed` with the recipe's. */
function withoutShared(schema) {
  const hasSolver = 'max_steps' in schema.properties;
  const isOwn = ([key, field]) =>
    !(hasSolver && isSolverKey(key, field)) && !(key === 'seed' && 'uses' in schema.properties);
  return { ...schema, properties: Object.fromEntries(Object.entries(schema.properties).filter(isOwn)) };
}

const section = (title, schema, lead = schema.description) =>
  [`## ${title}`, lead, ['| Key | Default | Meaning |', '|---|---|---|', ...rows(schema)].join('\n')]
    .filter(Boolean)
    .join('\n\n');

const stageLead = ({ description, properties }) =>
  description + (properties.max_steps ? ' It takes the [solver](#solver) keys too.' : '');

const sections = [
  '# Recipe reference\n\nWritten from the schema by `npm run reference`. Any stage may also set its own `seed`, and a [`sweep`](recipes.md#sweeps).',
  section('Recipe', Recipe),
  ...Object.entries(providers).map(([name, schema]) => section(`\`provider: ${name}\``, schema)),
  ...Object.entries(stageSchemas).map(([name, schema]) =>
    section(`\`uses: ${name}\``, withoutShared(schema), stageLead(schema)),
  ),
  section('Solver', Solver, 'How episodes are played. `rl` has no `top_p`.'),
  section('Prompt file', { ...Prompts, required: [] }, 'The shipped ones are in `recipes/prompts`.'),
];
console.log(sections.join('\n\n'));
