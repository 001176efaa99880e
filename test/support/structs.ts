export * from '../../lib/agent/structs';
