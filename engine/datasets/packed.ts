export const isArchive = (path: string): boolean => /\.(zip|tar|tar\.gz|tgz)$/.test(path);

export const isParquet = (path: string): boolean => path.endsWith('.parquet');
