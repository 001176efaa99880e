export {
  type LaunchCall,
  type LoadGroup,
  type LoadOptions,
  type LoadResult,
  type RunningLoad,
  runLoad,
  runLoadOn,
} from './run';
