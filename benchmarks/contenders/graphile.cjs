// One graphile-worker process. Arguments: the database's URL, and "batching" or "plain".
const { run } = require("graphile-worker");

const [connectionString, mode] = process.argv.slice(2);
const batching = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };

async function work({ key, kind }, helpers) {
  if (kind === "noop" && key % 100) return;
  await helpers.query("UPDATE work_target SET hits = hits + 1, at = $2 WHERE id = $1", [
    key,
    Date.now() / 1000,
  ]);
}

run({
  taskList: { work },
  preset: {
    worker: {
      connectionString,
      concurrentJobs: 10,
      maxPoolSize: 11,
      ...(mode === "batching" ? batching : {}),
    },
  },
});
