import { connectDocker } from '../engine/hosts/docker-engine.ts';
import { composeChecks, recipeChecks, storageChecks } from './support/docker-checks.ts';

const docker = await connectDocker();
composeChecks(docker);
storageChecks(docker);
recipeChecks(docker, 'docker');
