// No imports: workflows use these too.

export const MAX_CONCURRENCY = 16_384;
