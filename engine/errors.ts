/** The recipe, an input file or the command line is wrong. Nothing has been spent. */
export class UsageError extends Error {
  override name = 'UsageError';
}

/** Trying again cannot help, as with a module that throws. It fails the stage. */
export class FatalError extends Error {
  override name = 'FatalError';
}

/** A credential is missing, refused or out of credit. It stops every item until someone mends it, so the stage waits. */
export class AccessError extends FatalError {
  override name = 'AccessError';
}

/** A stage must start nothing more. The run goes on from there under a higher budget. */
export class BudgetSpent extends Error {
  override name = 'BudgetSpent';
}

/** Something outside the sandbox failed. The episode is lost, never scored. */
export class Outage extends Error {
  override name = 'Outage';
  readonly source: 'sandbox' | 'image' | 'model' | 'verifier' | 'task';

  constructor(source: Outage['source'], message: string) {
    super(message);
    this.source = source;
  }
}

export const isFullDisk = (error: unknown): boolean =>
  ['ENOSPC', 'EDQUOT'].includes((error as NodeJS.ErrnoException)?.code ?? '');

/** Whether it is known not to be the fault of the item that met it. */
export const isExplained = (error: unknown): boolean =>
  isFullDisk(error) || [FatalError, UsageError, Outage, BudgetSpent].some((kind) => error instanceof kind);

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** For `.catch()`: turns the named system errors into `undefined`. */
export const ignoring =
  (...codes: string[]) =>
  (error: NodeJS.ErrnoException): undefined => {
    if (!codes.includes(error.code ?? '')) throw error;
  };
