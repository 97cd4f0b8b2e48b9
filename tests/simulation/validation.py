"""The updates that a real API server refuses and that hubq could be tempted to make."""

from dispatcher.api.documents import dig

FINAL = {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}


def holding(document):
    conditions = dig(document, "status.conditions", [])
    return {each["type"] for each in conditions if each["status"] == "True"}


def complaints(plural, old, new):
    def changed(path):
        return dig(old, path) != dig(new, path)

    added = set(dig(new, "metadata.finalizers", [])) - set(dig(old, "metadata.finalizers", []))
    if added and dig(old, "metadata.deletionTimestamp"):
        yield "no new finalizers can be added if the object is being deleted"
    if plural == "workloads":
        if changed("status.clusterName") and all(
            dig(each, "status.clusterName") for each in (old, new)
        ):
            yield "clusterName must be cleared before it names another cluster"
        if changed("spec.queueName") and all(dig(each, "status.admission") for each in (old, new)):
            yield "spec.queueName cannot change while the Workload holds quota"
    if plural == "pods":
        before = dig(old, "spec.schedulingGates", [])
        if any(gate not in before for gate in dig(new, "spec.schedulingGates", [])):
            yield "scheduling gates can only be removed"
    if plural == "jobs":
        idle = dig(old, "spec.suspend") and not dig(old, "status.startTime")
        if changed("spec.template") and not idle:
            yield "spec.template: field is immutable"
        if changed("status"):
            yield from _of_job_status(old, new)


def _of_job_status(old, new):
    before, after = old.get("status", {}), new.get("status", {})
    for count in ("succeeded", "failed"):
        if after.get(count, 0) < before.get(count, 0):
            yield f"cannot decrease the {count} counter"
    resumes = "Suspended" in holding(old) - holding(new)
    restarted = before.get("startTime") not in (None, after.get("startTime"))
    if restarted and not (dig(new, "spec.suspend") or resumes):
        yield "startTime cannot be removed for unsuspended job"
    if (holding(old) - holding(new)) & {*FINAL, *FINAL.values()}:
        yield "cannot disable a terminal condition"
    for final in holding(new) & FINAL.keys():
        if FINAL[final] not in holding(new) or not after.get("startTime"):
            yield f"{final} needs {FINAL[final]} and startTime"
        if after.get("active") or after.get("terminating"):
            yield "a finished job has no active or terminating pods"
    if ("Complete" in holding(new)) != ("completionTime" in after):
        yield "completionTime goes with Complete"
