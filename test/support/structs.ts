export * from '../../lib/harness/agent/structs';
