/** An uncaught exception ends Pi, so whatever Node calls for us, rather than Pi, is guarded. */

export function guarded<A extends unknown[]>(work: (...args: A) => unknown, failed: (error: Error) => void = () => {}) {
	const fail = (error: unknown) => {
		try {
			failed(error instanceof Error ? error : new Error(String(error)));
		} catch {
			// Telling the user failed too, as it does once a session has been replaced.
		}
	};
	return (...args: A): void => {
		try {
			Promise.resolve(work(...args)).catch(fail);
		} catch (error) {
			fail(error);
		}
	};
}
