"""The adapter that Pi loads, in TypeScript. This file lets Python find the folder."""
