export { showLive } from './live';
export { sampleOnce, type TopOptions, type TopSample } from './sample';
export { renderOnce } from './view';
