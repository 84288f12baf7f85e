"""One run: joins the plan, the scheduler, the workers, the cluster and the reporters."""
