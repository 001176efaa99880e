export { type Installation, install } from './install';
