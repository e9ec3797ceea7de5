import { isSecret } from '../tasks/variables.ts';

/** What says where programs, libraries, devices and networks are. A `*` stands for any ending. */
const NEEDED = `PATH HOME USER LOGNAME SHELL LANG LC_* TZ TMPDIR XDG_* LD_* DYLD_* LIBRARY_PATH CPATH CC CXX
  PYTHON* VIRTUAL_ENV CONDA_* MODULE* LOADEDMODULES LMOD_* BASH_FUNC_module%% BASH_FUNC__module_raw%%
  CUDA* NVIDIA_* ROCR_* HIP_* NCCL_* GLOO_* FI_* UCX_* OMP_* GOMP_* MKL_* MALLOC_*
  TORCH* PYTORCH_* TRITON_* VLLM_* RAY_* HF_* TRANSFORMERS_* DOCKER_HOST DOCKER_TLS_VERIFY DOCKER_CERT_PATH
  HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy SSL_CERT_* REQUESTS_CA_BUNDLE`;

/**
 * What a job inherits of the worker's environment, which also holds the keys of models, hubs and trackers.
 * A scheduler keeps a copy of it, and whatever a job runs can print it into a log.
 */
export function inherited(...more: string[]): Record<string, string> {
  const wanted = new RegExp(`^(${[...NEEDED.split(/\s+/), ...more].join('|').replaceAll('*', '.*')})$`);
  const variables = Object.entries(process.env) as [string, string][];
  const kept = variables.filter((variable) => wanted.test(variable[0]) && !isSecret(variable));
  // An outermost bash whose input is a socket, as Node's pipes are, reads ~/.bashrc, where many keep those keys.
  return { ...Object.fromEntries(kept), SHLVL: '1' };
}
