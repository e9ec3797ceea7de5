// For gpu-check: every group then has something to train on, whatever the model can do.
export default () => Math.random();
