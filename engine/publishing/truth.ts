import { contentOf, filesIn, isStreamed, type TaskFile, textOf } from '../tasks/files.ts';

/** Not `ground_truth.md` or `/app/truth.md`, which are an agent's files. */
const NAMES_THE_TRUTH = /(^|[^\w./-]|(\btests|[^\w]|\$\w+)\/)truth\.md\b/;
const COPIES_THE_RECORD = /^[ \t]*(COPY|ADD)\s(.*[\s"])?(\.\/)?(\.\/?|\*|\*\.json|task\.json)("?,)?[ \t]+\S/im;

/** A task's files less its private truth. Truth that the task's own tests or build read is part of the task, and stays. */
export const withoutTruth = (files: TaskFile[]): TaskFile[] => files.filter((file) => !isPrivate(file, files));

function isPrivate(file: TaskFile, files: TaskFile[]): boolean {
  // Where generated and converted tasks keep it.
  if (file.path === 'tests/truth.md')
    return !filesIn(files, 'tests').some((other) => other !== file && NAMES_THE_TRUTH.test(smallText(other)));
  // Where Endless Terminals' Harbor tasks do. In other tasks, a file of that name is data.
  if (file.path === 'environment/task.json' && (isStreamed(file) || /"truth"\s*:/.test(smallText(file))))
    return !COPIES_THE_RECORD.test(textOf(files, 'environment/Dockerfile') ?? '');
  return false;
}

const smallText = (file: TaskFile) => ('executable' in file && !isStreamed(file) ? contentOf(file).toString() : '');
